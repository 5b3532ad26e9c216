"""The planter on its own: what it writes is checked against rows listed by hand."""

import json
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
import pytest
from safetensors.numpy import save_file

from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.conversion.api import convert
from weightsmith.gate.faults import order, ranks, settings, values
from weightsmith.gate.faults.kinds import FAULTS
from weightsmith.gate.faults.planting import plant
from weightsmith.gate.faults.specimen import Damage, NotApplicable, Specimen

GOLDEN = Path(__file__).parents[2] / "golden"
QKV, GATE_UP = "layers.0.qkv_proj.weight", "layers.0.gate_up_proj.weight"


def numbered(rows, first=0):
    """A matrix whose row i holds first + i."""
    return np.arange(first, first + rows, dtype=np.float32)[:, None].repeat(2, 1)


def specimen(tmp_path, *rank_tensors, **config):
    folder = tmp_path / "correct"
    folder.mkdir()
    for rank, tensors in enumerate(rank_tensors):
        save_file(tensors, folder / f"model-rank-{rank}-part-0.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return Specimen(open_checkpoint(folder), Random(0))


def planted(tmp_path, subject, fault):
    out = tmp_path / "damaged"
    out.mkdir()
    return plant(subject.checkpoint, fault(subject), out), open_checkpoint(out)


def rows_of(checkpoint, name):
    return [tensors[name].read()[:, 0].astype(int).tolist() for tensors in checkpoint.ranks.values()]


@pytest.mark.parametrize(
    ("fault", "name", "rows"),
    [
        (order.swap_gate_and_up, GATE_UP, [3, 4, 5, 0, 1, 2]),
        (order.alternate_gate_and_up, GATE_UP, [0, 3, 1, 4, 2, 5]),
        (order.swap_k_and_v, QKV, [*range(8), *range(16, 24), *range(8, 16)]),
        (order.group_qkv_by_head, QKV, [row + i for row in (0, 8, 16, 4, 12, 20) for i in range(4)]),
        (order.permute_rope_of_k, QKV, [*range(8), 8, 10, 9, 11, 12, 14, 13, 15, *range(16, 24)]),
    ],
)
def test_reorderings(tmp_path, fault, name, rows):
    subject = specimen(tmp_path, {QKV: numbered(24), GATE_UP: numbered(6)}, head_dim=4, num_key_value_heads=2)
    changed, damaged = planted(tmp_path, subject, fault)
    assert changed == (name,)
    assert rows_of(damaged, name) == [rows]
    assert rows_of(subject.checkpoint, name) == [sorted(rows)]


def test_a_fused_tensor_cut_whole(tmp_path):
    pieces = [{GATE_UP: numbered(8)[rows]} for rows in ([0, 1, 4, 5], [2, 3, 6, 7])]
    _, damaged = planted(tmp_path, specimen(tmp_path, *pieces), ranks.cut_fused_whole)
    assert rows_of(damaged, GATE_UP) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_nested_config_value(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
    subject = specimen(tmp_path, {QKV: numbered(6)}, rope_parameters=rope)
    changed, damaged = planted(tmp_path, subject, settings.default_rope_base)
    assert changed == ("config.json",)
    assert damaged.config.raw == {"rope_parameters": rope | {"rope_theta": 1e4}}
    assert subject.checkpoint.config.raw == {"rope_parameters": rope}


@pytest.mark.parametrize("fault", [order.swap_gate_and_up, values.narrow_norm, lambda subject: Damage()])
def test_a_plant_that_changes_nothing_says_so(tmp_path, fault):
    tensors = {GATE_UP: np.ones((4, 2), np.float32), "norm.weight": np.float32([1.5, 2])}
    changed, _ = planted(tmp_path, specimen(tmp_path, tensors), fault)
    assert changed == ()


def test_every_fault_finds_a_place_in_some_golden_case(tmp_path):
    waiting = {fault for fault in FAULTS if "side files" not in fault.kind}
    targets = [("llama", "vllm", 4), ("mimo", "vllm", 2), ("mimo", "vllm-mtp", 1), ("plamo2", "vllm-0.8", 1)]
    targets += [("qwen3-moe", "vllm", 1), ("step3p5-fp8", "vllm", 1), ("step3p5", "vllm", 1)]
    targets += [("llama", "torchtitan", 1), ("step3p5-fp8", "hf", 1), ("step3p5", "hf", 1)]
    targets = [(case, {"to": layout, "tp": tp}) for case, layout, tp in targets]
    targets += [("qwen3-moe", {"tp": 2, "pp": 2, "ep": True, "redundant_experts": 2})]
    for number, (case, options) in enumerate(targets):
        convert(GOLDEN / case / "source", tmp_path / str(number), **options)
        subject = Specimen(open_checkpoint(tmp_path / str(number)), Random(0), layout=options.get("to"))
        for index, fault in enumerate(FAULTS):
            out = tmp_path / f"{number}-{index}"
            out.mkdir()
            with suppress(NotApplicable):
                if fault in waiting and plant(subject.checkpoint, fault.damage(subject), out):
                    waiting.remove(fault)
    assert [fault.description for fault in waiting] == []
