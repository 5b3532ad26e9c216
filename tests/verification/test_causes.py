"""What is confirmed must be the cause that was planted, and anything less must be called a guess."""

import re

import pytest
import torch
import transformers
from folder_tools import config_of, load, save, source_of, variant
from safetensors.torch import save_file

from weightsmith import verify
from weightsmith.reports.page import render_html
from weightsmith.reports.text import render_text
from weightsmith.verification.diagnosis import by_fingerprints, lookup
from weightsmith.verification.evidence.fingerprints import mismatch
from weightsmith.verification.record import record_golden

LAYER = "model.layers.1."
GATE, UP, DOWN = (f"{LAYER}mlp.{name}_proj.weight" for name in ("gate", "up", "down"))
Q, K, V = (f"{LAYER}self_attn.{name}_proj.weight" for name in "qkv")


def update(rows, columns, size, rank=4):
    seed = torch.Generator().manual_seed(rows + rank)
    return torch.randn(rows, rank, generator=seed) @ torch.randn(rank, columns, generator=seed) * size


def merged(tensors, updates):
    return tensors | {name: (tensors[name] + each).to(tensors[name].dtype) for name, each in updates.items()}


def judged(tmp_path, right, wrong, case="llama"):
    """The findings from a golden alone, and with the source."""
    config = config_of(source_of(case))
    source, folder = save(tmp_path / "source", right, config), save(tmp_path / "folder", wrong, config)
    record_golden(source, tmp_path / "golden", tokens=8, oracle="reference")
    return [verify(folder, golden=tmp_path / "golden", source=each).findings for each in (None, source)]


@pytest.mark.sweep(keep=lambda dtype, rank: (dtype == torch.float32) == (rank == 4))  # Each size, in one dtype.
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("size", "rank"), [(3e-6, 16), (1e-4, 4), (1e-3, 1)])
def test_an_unmerged_update_is_given_no_other_cause(tmp_path, dtype, size, rank):
    base = {name: (values.float() * 1.001).to(dtype) for name, values in load(source_of("llama")).items()}
    updates = {name: update(*values.shape, size, rank) for name, values in base.items() if "_proj" in name}
    alone, helped = judged(tmp_path, merged(base, updates), base)
    assert {finding.fault for finding in (*alone, *helped)} <= {"small_change", "unknown", "bits"}
    assert not any(finding.confirmed for finding in (*alone, *helped))
    assert size < 1e-3 or "has rank 1" in helped[0].explanation


def test_rounding_is_confirmed_only_where_it_is_all_that_differs(tmp_path):
    base = {name: values.float() for name, values in load(source_of("llama")).items()}
    base = merged(base, {name: update(*base[name].shape, 0.01) for name in (GATE, DOWN)})
    right = merged(base, {DOWN: update(*base[DOWN].shape, 1e-5)})
    alone, helped = judged(tmp_path, right, base | {name: base[name].bfloat16() for name in (GATE, DOWN)})
    assert [(f.fault, f.confirmed, "is a guess" in f.explanation) for f in alone] == [("narrowed", False, True)] * 2
    assert [(f.tensor, f.fault, f.confirmed) for f in helped] == [
        (GATE, "narrowed", True),
        (DOWN, "small_change", False),
    ]


def test_zeros_beside_another_change_are_not_confirmed(tmp_path):
    base = load(source_of("llama"))
    wrong = merged(base, {DOWN: update(*base[DOWN].shape, 1e-3)})
    wrong[DOWN][3] = 0
    assert [(f.fault, f.confirmed) for f in judged(tmp_path, base, wrong)[1]] == [("zeros", False)]


@pytest.mark.parametrize("names", [(GATE, UP), (Q, K, V)])
def test_an_update_merged_with_its_halves_swapped(tmp_path, names):
    base = load(source_of("llama"))
    heights = [len(base[name]) for name in names]
    whole = update(sum(heights), 96, 0.01)
    right, wrong = (
        merged(base, dict(zip(names, each.split(heights), strict=True)))
        for each in (whole, whole.roll(len(whole) // 2, 0))
    )
    alone, helped = judged(tmp_path, right, wrong)
    assert {(f.fault, f.confirmed, "halves of an update" in f.explanation) for f in helped} == {
        ("parts_swapped", True, True)
    }
    assert {(f.fault, f.confirmed) for f in alone} == {("parts_swapped" if len(names) == 2 else "unknown", False)}


@pytest.mark.parametrize("golden", ["recorded", "logits"])
def test_grouped_rows_split_as_if_they_were_not(workshop, golden):
    def edit(tensors):
        grouped = torch.cat([tensors[name].view(2, -1, 96) for name in (Q, K, V)], 1).flatten(0, 1)
        tensors.update({name: part.clone() for name, part in zip((Q, K, V), grouped.split([128, 64, 64]), strict=True)})

    (finding,) = workshop.verify("llama", edit, golden=golden, layout="hf").findings
    assert ([finding.tensor, *finding.also], finding.fault, finding.confirmed) == ([Q, K, V], "interleaved", True)


def test_each_of_two_exchanged_tensors_names_the_other(workshop):
    report = workshop.verify("llama", lambda t: t.update({GATE: t[UP], UP: t[GATE]}), golden="states", layout="hf")
    assert {(f.tensor, f.explanation.split()[-1]) for f in report.findings} == {(GATE, UP), (UP, GATE)}


def test_a_factor_seen_in_outputs_alone_is_called_a_guess(workshop):
    report = workshop.verify("llama", lambda t: t.update({DOWN: t[DOWN] * 2}), golden="states", layout="hf")
    (finding,) = report.findings
    assert (finding.fault, finding.confirmed, {finding.tensor, *finding.alternatives}) == ("scale", False, {UP, DOWN})
    assert "This is a guess" in render_text(report) and "This is a guess" in render_html(report)


@pytest.fixture(scope="module", params=["Llama", "Granite"])
def outside(request, tmp_path_factory):
    """A bundled and an unbundled model, with nothing but transformers' logits for a golden."""
    folder = tmp_path_factory.mktemp("outside")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{request.param}Config")(**sizes, **heads, initializer_range=0.2)
    model, tokens = transformers.AutoModelForCausalLM.from_config(config), torch.randint(50, (1, 16))
    model.get_input_embeddings().weight.data /= 10
    model.save_pretrained(folder / "source")
    save_file({"input_ids": tokens, "logits": model(tokens).logits.detach()}, folder / "golden")
    return load(folder / "source"), config_of(folder / "source"), folder / "golden"


@pytest.mark.sweep(keep=lambda outside, fault: outside == "Llama" or fault != "config")
@pytest.mark.parametrize(
    ("edit", "config", "tensor", "fault"),
    [
        (lambda t: {}, {"rms_norm_eps": 1e-5}, "config.json", "config"),
        (lambda t: {K: t[K].view(4, 2, 2, 32).transpose(1, 2).reshape(16, 32)}, {}, K, "rope_permutation"),
        (lambda t: {GATE: t[UP], UP: t[GATE]}, {}, GATE, "exchanged"),
    ],
)
def test_logits_alone_name_the_cause(tmp_path, outside, edit, config, tensor, fault):
    tensors, right, golden = outside
    report = verify(save(tmp_path, tensors | edit(tensors), right | config), golden=golden)
    assert report.suspects[0] == {"tensor": tensor, "fault": fault, "confirmed": True}


def renamed(tmp_path, case, rename):
    """The folder, and the right name of each tensor in it."""
    tensors = load(source_of(case))
    save(tmp_path, {rename(name): values for name, values in tensors.items()}, config_of(source_of(case)))
    return tmp_path, {rename(name): name for name in tensors}


def advice(report):
    return {f.tensor: re.search(r"named ([\w.]+)", f.explanation)[1] for f in report.findings if f.fault == "misnamed"}


@pytest.mark.parametrize(
    ("case", "rename"),
    [
        ("qwen3-moe", lambda name: re.sub(r"experts\.(\d+)\.(\w+)\.weight", r"experts.\2.weight\1", name)),
        ("llama", lambda name: name.replace("gate_proj", "upper").replace("up_proj", "gated")),
        ("llama", lambda name: name.replace(LAYER, "model.layers.7.")),
    ],
)
def test_fingerprints_prove_a_name_and_without_them_none_is_advised(tmp_path, workshop, case, rename):
    folder, right = renamed(tmp_path, case, rename)
    report = verify(folder, golden=workshop.golden(case))
    assert advice(report).items() <= right.items()
    assert {(finding.fault, finding.confirmed) for finding in report.findings} == {("misnamed", True)}
    assert advice(verify(folder, golden=workshop.golden(case, "logits"))) == {}


def test_a_stray_tensor_with_other_values_is_not_advised_to_take_a_missing_name(tmp_path, workshop):
    folder = variant("llama", tmp_path, lambda t: t.update({"stray": t.pop(DOWN).flip(0)}))
    for golden in ("recorded", "logits"):
        findings = verify(folder, golden=workshop.golden("llama", golden)).findings
        assert {(f.tensor, f.fault) for f in findings} == {(DOWN, "missing"), ("stray", "extra")}


@pytest.mark.parametrize("golden", ["recorded", "logits"])
def test_a_wrong_prefix_is_one_finding(tmp_path, workshop, golden):
    folder, right = renamed(tmp_path, "llama", lambda name: name.replace("model.", "net.", 1))
    (finding,) = verify(folder, golden=workshop.golden("llama", golden)).findings
    assert ({finding.tensor, *finding.also}, finding.confirmed) == (right.keys() - {"lm_head.weight"}, True)
    assert "`net.` stands where `model.` belongs" in finding.explanation


def test_the_search_for_misplaced_values_grows_in_step_with_the_layers(tmp_path, monkeypatch):
    calls = []
    for module in (by_fingerprints, lookup):
        monkeypatch.setattr(module, "mismatch", lambda *both: calls.append(1) or mismatch(*both))
    base, counts = load(source_of("llama")), []
    for layers in (4, 16):
        config = config_of(source_of("llama")) | {"num_hidden_layers": layers}
        tensors = {name: values for name, values in base.items() if "layers" not in name}
        for i in range(layers):
            tensors |= {n.replace(".1.", f".{i}."): v.roll(i, 0) for n, v in base.items() if LAYER in n}
        wrong = {name: -values if "up_proj" in name else values for name, values in tensors.items()}
        record_golden(save(tmp_path / f"{layers}", tensors, config), tmp_path / "golden", tokens=4, oracle="reference")
        assert verify(save(tmp_path / f"{layers}-wrong", wrong, config), golden=tmp_path / "golden").exit_code == 1
        counts.append(len(calls) - sum(counts))
    assert 0 < counts[1] <= 5 * counts[0]
