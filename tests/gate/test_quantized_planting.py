"""The planter of faults in quantised copies, held to the libraries' own decoded values."""

import hashlib
import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest

from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.gate.faults.planting import plant
from weightsmith.gate.faults.quantized import codes, fields, parts, scales, schemes
from weightsmith.gate.faults.quantized.kinds import quantized_faults
from weightsmith.gate.faults.quantized.modules import module_names, open_module
from weightsmith.gate.faults.specimen import NotApplicable, Specimen

CASES = Path(__file__).parents[2] / "golden" / "quantized"
COPIES = sorted(path.name for path in (CASES / "truth").iterdir())
INTEGERS = ["awq-gemm-autoround", "ct-w4a16-awq-asym", "ct-w4a16-gptq-gidx", "ct-w8a8-smoothquant", "gptq-autoround"]


def specimen(folder):
    return Specimen(open_checkpoint(CASES / folder), Random(0))


def values(s, name):
    module = open_module(s, name)
    levels, steps = module.codes.read(), module.scales.read()
    groups = np.arange(levels.shape[1]) * steps.shape[1] // levels.shape[1]
    groups = s.read(module.index) if module.index else groups
    zeros = module.zeros.read()[:, groups] if module.zeros else 1 << module.bits - 1
    one_low = s.setting("quantization_config")["quant_method"] == "gptq"
    return np.ascontiguousarray((levels - zeros - one_low) * steps[:, groups] + 0.0, np.float32)


def before_and_after(copy, fault, out):
    """Of the first module that was changed."""
    s = specimen(copy)
    name = plant(s.checkpoint, fault(s), out)[0].rpartition(".")[0]
    return values(s, name), values(specimen(out), name)


@pytest.mark.parametrize("copy", INTEGERS)
def test_the_grids_are_the_librarys(copy):
    s, truth = specimen(copy), json.loads((CASES / "truth" / copy / "decoded.json").read_text())
    found = {f"{name}.weight": hashlib.sha256(values(s, name)).hexdigest() for name in module_names(s)}
    assert found == {name: entry["sha256"] for name, entry in truth.items()}


@pytest.mark.parametrize("copy", COPIES)
def test_an_unchanged_grid_is_stored_as_it_was(copy):
    s = specimen(copy)
    module = open_module(s, module_names(s)[0])
    for field in filter(None, [module.codes, module.scales, module.zeros, module.overall]):
        for name, stored in field.write(field.read()).items():
            assert (stored.shape, stored.tobytes()) == (s.shape(name), s.read(name).tobytes())


def test_three_bit_numbers_cross_words():
    numbers = np.zeros((1, 32), np.int16)
    numbers[0, 10] = 0b101
    words = fields.pack(numbers, 3, np.empty((1, 3), np.uint32))
    assert words.tolist() == [[1 << 30, 1, 0]]
    assert (fields.unpack(words, 3) == numbers).all()


@pytest.mark.parametrize("copy", INTEGERS)
def test_doubled_scales(copy, tmp_path):
    before, after = before_and_after(copy, partial(scales.multiply, factor=2), tmp_path)
    assert (after == 2 * before).all()


@pytest.mark.parametrize("copy", INTEGERS)
def test_swapped_rows_take_their_scales_and_zero_points(copy, tmp_path):
    before, after = before_and_after(copy, parts.swap_rows, tmp_path)
    first, second = np.flatnonzero((before != after).any(1))
    assert (after[[first, second]] == before[[second, first]]).all()


@pytest.mark.parametrize("copy", INTEGERS)
def test_one_code_moved(copy, tmp_path):
    before, after = before_and_after(copy, partial(codes.move_one_code, steps=2), tmp_path)
    assert (before != after).sum() == 1


def test_a_setting_changes_in_every_file_that_states_it(tmp_path):
    s = specimen("modelopt-fp8")
    assert plant(s.checkpoint, schemes.forget_ignored_head(s), tmp_path)[:2] == ("config.json", "hf_quant_config.json")
    assert specimen(tmp_path).setting("quantization_config")["ignore"] == ["model.embed_tokens"]


def test_a_fault_may_be_named_by_any_tensor_of_its_module_and_no_other(tmp_path):
    s = specimen("gptq-autoround")
    changed, *akin = plant(s.checkpoint, scales.invert(s), tmp_path)
    module = changed.removesuffix(".scales")
    assert {name.removeprefix(module) for name in akin} == {"", ".weight", ".qweight", ".qzeros", ".g_idx"}


def test_every_fault_finds_a_place(tmp_path):
    waiting = list(quantized_faults(open_checkpoint(CASES / "source")))
    for copy in COPIES:
        for index, fault in enumerate(list(waiting)):
            (out := tmp_path / f"{copy}-{index}").mkdir()
            with suppress(NotApplicable):
                if plant((s := specimen(copy)).checkpoint, fault.damage(s), out):
                    waiting.remove(fault)
    assert [fault.description for fault in waiting] == ["offsets negated"]  # only MLX has them
