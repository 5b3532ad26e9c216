"""Targets come from plain numpy. A draft is judged by converting with it, not by its own check."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import xxhash
from safetensors.numpy import load_file

from weightsmith import InputError, convert, draft_recipe

GOLDEN = Path(__file__).parents[2] / "golden"
H, Q, KV, D, M, E, V = 40, 6, 2, 8, 28, 12, 50
CONFIG = {
    "hidden_size": H,
    "num_attention_heads": Q,
    "num_key_value_heads": KV,
    "head_dim": D,
    "intermediate_size": M,
    "num_experts": E,
    "vocab_size": V,
    "num_hidden_layers": 3,
}
SHAPES = {
    "attn.q": (Q * D, H),
    "attn.k": (KV * D, H),
    "attn.v": (KV * D, H),
    "attn.q_bias": (Q * D,),
    "attn.k_bias": (KV * D,),
    "attn.decay": (Q,),
    "gate": (M, H),
    "up": (M, H),
    "square": (H, H),
    "norm": (H,),
    "conv": (M, 1, 4),
    "packed": (E, 2 * M, H),
    **{f"experts.{e}.{part}": (M, H) for e in range(E) for part in ("gate", "up")},
}


def f32(x):
    return x.astype("float32")


def rope(x):
    return x.reshape(-1, 2, D // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)


def by_group(*parts):
    return np.concatenate([p.reshape(KV, -1, *p.shape[1:]) for p in parts], 1).reshape(-1, *parts[0].shape[1:])


def experts(w, part):
    return [w[f"experts.{e}.{part}"] for e in range(E)]


def qkv(w):
    return w["attn.q"], w["attn.k"], w["attn.v"]


def same_dtype(x, function):
    return function(f32(x)).astype(x.dtype)


MAPPINGS = {
    "transposes": lambda w: {"a": w["square"].T, "b": w["gate"].T, "c": w["packed"].swapaxes(1, 2)},
    "concat on each axis": lambda w: {"a": np.vstack(qkv(w)[::-1]), "b": np.hstack([w["up"], w["gate"]])},
    "transposed concat": lambda w: {"a": np.vstack(qkv(w)).T, "b": np.hstack([w["gate"].T, w["square"]])},
    "rope": lambda w: {"a": rope(w["attn.q"]), "b": rope(w["attn.k"]).T, "c": rope(w["attn.q_bias"])},
    "rope inside groups": lambda w: {
        "a": by_group(rope(w["attn.q"]), rope(w["attn.k"]), w["attn.v"]),
        "b": by_group(rope(w["attn.q_bias"]), rope(w["attn.k_bias"])),
    },
    "alternating rows": lambda w: {"a": np.stack([w["gate"], w["up"]], 1).reshape(-1, H)},
    "alternating columns": lambda w: {"a": np.stack([w["gate"].T, w["up"].T], 2).reshape(H, -1)},
    "new axis": lambda w: {"a": np.stack([w["gate"], w["up"]]), "b": w["attn.q"].reshape(Q, D, H)},
    "reshapes": lambda w: {"a": w["conv"][:, 0], "b": w["norm"][None], "c": w["packed"].reshape(-1, H)},
    "stacked experts": lambda w: {"a": np.concatenate([np.stack(experts(w, p)) for p in ("up", "gate")], 1)},
    "experts on other axes": lambda w: {"a": np.vstack(experts(w, "up")), "b": np.stack(experts(w, "gate"), 2)},
    "transposed experts": lambda w: {
        "a": np.stack([np.vstack(pair).T for pair in zip(experts(w, "gate"), experts(w, "up"), strict=True)])
    },
    "experts in text order": lambda w: {"a": np.stack([w[f"experts.{e}.up"] for e in sorted(range(E), key=str)])},
    "unpacked experts": lambda w: {
        f"x.{e}.{name}": half.T for e in range(E) for name, half in zip("ab", np.split(w["packed"][e], 2), strict=True)
    },
    "splits": lambda w: {
        **dict(zip("abc", np.split(w["square"], [8, 24], 1), strict=True)),
        "even": w["gate"][::2],
        "odd": w["gate"][1::2],
    },
    "broadcasts": lambda w: {
        "a": np.repeat(w["attn.decay"], D)[:, None].repeat(5, 1),
        "b": np.tile(w["norm"], 3),
        "c": np.vstack([w["attn.q"], w["attn.k"].reshape(KV, D, H).repeat(3, 0).reshape(-1, H)]),
    },
    "padding": lambda w: {
        "a": np.pad(w["square"], ((0, 24), (0, 3))),
        "b": np.vstack([np.pad(w[name], ((0, 4), (0, 0))) for name in ("gate", "up")]),
        "c": np.pad(w["attn.q"].reshape(Q, D, H), ((0, 0), (0, 4), (0, 0))).reshape(-1, H),
    },
    "copies": lambda w: {"a": w["gate"], "b": w["gate"], "c": w["up"], "d": w["up"].T * w["up"].dtype.type(4)},
    "casts": lambda w: {"a": f32(w["gate"]), "b": w["up"].astype("float16"), "c": f32(w["norm"].astype("bfloat16"))},
    "float32 arithmetic": lambda w: {
        "a": f32(w["norm"]) + np.float32(5**-1.5),
        "b": f32(w["square"]).T * np.float32(H**0.5),
        "c": f32(-np.exp(w["attn.decay"].astype(float))).repeat(D),
        "d": (f32(w["attn.q_bias"]) + 1) * np.float32(0.7),
        "e": -f32(w["gate"]),
    },
    "rounded arithmetic": lambda w: {
        "a": same_dtype(w["norm"], lambda x: x + 1),
        "b": np.vstack([same_dtype(rope(w["attn.q"]), lambda x: x * np.float32(D**-0.5)), w["attn.k"]]),
        "c": f32(same_dtype(w["attn.k_bias"], lambda x: x - np.float32(0.3))),
        "d": same_dtype(rope(w["attn.q_bias"]), lambda x: x * np.float32(1.7)),
    },
    "split with arithmetic": lambda w: {"a": f32(w["gate"][:20]) * np.float32(0.3), "b": w["gate"][20:]},
    "constants": lambda w: {"a": w["gate"], "b": np.full((3, 2), 0.5, "float16"), "c": np.array(7)},
}


def random_layer(seed, dtype):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.05, shape).astype(dtype) for name, shape in SHAPES.items()}


def layered(template, layers):
    return {template.format(i, name): value for i, layer in enumerate(layers) for name, value in layer.items()}


@pytest.fixture
def drafted(tmp_path, write):
    """Draft, convert with the draft, and compare with the target bit for bit."""

    def run(source, target, config=CONFIG):
        draft = draft_recipe(write("source", source, config), write("target", target))
        assert (draft.todos, draft.exit_code, draft.reproduced) == ((), 0, len(target)), draft.recipe
        (tmp_path / "draft.yaml").write_text(draft.render())
        convert(tmp_path / "source", tmp_path / "out", recipe=tmp_path / "draft.yaml", overwrite=True)
        found = load_file(tmp_path / "out/model.safetensors")
        assert {n: (t.dtype, t.shape, t.tobytes()) for n, t in found.items()} == {
            n: (t.dtype, t.shape, t.tobytes()) for n, t in target.items()
        }
        return draft

    return run


@pytest.mark.sweep(keep=lambda dtype: dtype == "bfloat16")  # Its values repeat, so it is the harder.
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("kind", MAPPINGS)
def test_each_kind_of_mapping_is_found_and_folded(drafted, kind, dtype):
    layers = [random_layer(seed, dtype) for seed in range(3)]
    target = layered("blk{}_{}", map(MAPPINGS[kind], layers))
    draft = drafted(layered("layers.{}.{}", layers), target)
    assert "range(num_hidden_layers)" in draft.recipe and "layers.1" not in draft.recipe, draft.recipe


def test_names_that_give_no_hint(drafted):
    layers = [random_layer(seed, "bfloat16") for seed in range(2)]
    kinds = ("rounded arithmetic", "stacked experts", "unpacked experts", "alternating rows")
    targets = [value for layer in layers for kind in kinds for value in MAPPINGS[kind](layer).values()]
    rng = random.Random(0)

    def invented(values):
        return {"".join(rng.choices("abcdefgh", k=9)): value for value in values}

    drafted(invented(layered("{}{}", layers).values()), invented(targets), None)


def test_names_that_yaml_would_misread(drafted):
    w = random_layer(0, "float32")
    names = ["1e5", "null", "on", "7", "a: b", "#c", "*d", "é, [f]", "it's", "line\nbreak"]
    values = experts(w, "up")
    drafted(dict(zip(names, values, strict=False)), dict(zip(names[::-1], values, strict=False)))


def test_large_tensors_are_sampled(drafted):
    rng = np.random.default_rng(0)
    q, k, embedding = (rng.normal(0, 0.02, (rows, 520)).astype("bfloat16") for rows in (512, 256, 700))
    embedding[0] = 0
    scaled = same_dtype(embedding, lambda x: x * np.float32(520**0.5))
    target = {"a": by_group(rope(q), rope(k)).T, "b": np.pad(scaled, ((0, 4), (0, 0))), "c": embedding}
    draft = drafted({"q": q, "k": k, "e": embedding}, target, {"hidden_size": 520, "vocab_size": 700})
    assert "sqrt(hidden_size)" in draft.recipe and "round_up(vocab_size, 64)" in draft.recipe


def test_a_freshly_initialised_model_keeps_its_norms_and_biases(drafted):
    """Constants would reproduce this target, and be wrong for every trained one."""
    source, target = {}, {}
    for i in range(3):
        w = random_layer(i, "bfloat16")
        for name, value in zip("qkv", qkv(w), strict=True):
            source |= {f"h.{i}.{name}.weight": value, f"h.{i}.{name}.bias": np.zeros(len(value), "bfloat16")}
        source |= {f"h.{i}.{name}_norm": np.zeros(H, "bfloat16") for name in ("attn", "mlp")}
        target |= {f"b.{i + 1}.qkv.w": by_group(*qkv(w)), f"b.{i + 1}.qkv.b": np.zeros(80, "bfloat16")}
        target |= {f"b.{i + 1}.norm_{name}": np.ones(H, "bfloat16") for name in ("attn", "mlp")}
    draft = drafted(source, target)
    assert "fill" not in draft.recipe and "drop" not in draft.recipe and "CHECK" in draft.recipe
    assert re.search(r"from: attn_norm\b[^-]*offset: 1[^-]*to: norm_attn", draft.recipe), draft.recipe
    assert "b.{i + 1}" in draft.recipe and draft.recipe.count("each:") == 1
    assert draft.recipe.count("rearrange") == 8


def test_duplicates_are_paired_by_name_and_flagged(drafted):
    w = random_layer(0, "bfloat16")
    source = {"embed": w["gate"], "head": w["gate"], **{f"l.{i}.norm": w["norm"] for i in range(3)}}
    source |= {f"experts.{e}.w": w["up"] for e in range(E)}
    target = {"my_head": w["gate"], "all": np.stack([w["up"]] * E), **{f"m.{i}.n": w["norm"] for i in range(3)}}
    draft = drafted(source, target)
    assert "drop: embed" in draft.recipe and "stack: {e: num_experts}" in draft.recipe
    assert "m.{i}" in draft.recipe and "my_head" in draft.checks[0]


def test_a_constant_that_rounding_made_is_flagged(drafted):
    w = random_layer(0, "float32")
    source = {"gate": w["gate"], "norm": w["norm"] / 1000}
    target = {"gate": w["gate"], "gain": (source["norm"] + 1).astype("bfloat16")}
    assert drafted(source, target).checks == ("a dropped tensor may be the origin of the constant gain",)


def test_parts_that_were_rounded_differently(drafted):
    q, k, _ = qkv(random_layer(0, "float32"))
    drafted({"q": q, "k": k}, {"qk": np.vstack([f32((q + 1).astype("bfloat16")), k])})


def test_a_trimmed_source_is_flagged(drafted):
    w = random_layer(0, "float32")
    assert "trimmed" in drafted({"a": w["gate"]}, {"b": w["gate"][:20]}).checks[0]


def test_arithmetic_in_another_precision_counts_as_rounding(write):
    w = random_layer(0, "float32")
    draft = draft_recipe(write("source", {"a": w["gate"]}), write("target", {"b": w["gate"] / np.float32(3)}))
    assert draft.exit_code == 0 and "within rounding, not bit for bit: b" in draft.recipe


def test_what_cannot_be_explained_is_a_to_do(write):
    w = random_layer(0, "float32")
    large = np.random.default_rng(0).normal(size=(500, 400)).astype("float32")
    edited = large.copy()
    edited[321, 123] += 1e-6
    shuffled = np.random.default_rng(0).permutation(w["up"])
    source = {"a": w["gate"], "b": w["up"], "c": w["norm"], "d": large}
    target = {"fine": w["gate"].T, "shuffled": shuffled, "tanh": np.tanh(9 * w["norm"]), "edited": edited}
    draft = draft_recipe(write("source", source), write("target", target))
    assert (draft.exit_code, draft.reproduced) == (1, 1)
    for text in ("no rule writes shuffled", "no rule writes tanh", "edited is not reproduced by its rule: 1 "):
        assert f"# TODO: {text}" in draft.recipe
    assert json.loads(json.dumps(draft.to_json()))["todos"] == list(draft.todos)


def test_ambiguous_sizes_stay_numbers(write):
    config = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 20}
    recipe = draft_recipe(write("source", {"w": np.ones((20, 8), "float32")}, config)).recipe
    assert "[vocab_size, 8]" in recipe and "could be hidden_size or intermediate_size" in recipe


def test_an_identity_recipe_is_short_and_changes_nothing(tmp_path):
    source = GOLDEN / "qwen3-moe/source"
    draft = draft_recipe(source)
    assert draft.exit_code == 0 and len(draft.recipe.splitlines()) < 45 and "range(num_experts)" in draft.recipe
    (tmp_path / "draft.yaml").write_text(draft.recipe)
    convert(source, tmp_path / "out", recipe=tmp_path / "draft.yaml")
    assert digests(tmp_path / "out") == digests(source)


def digests(folder):
    tensors = load_file(next(folder.glob("*.safetensors")))
    return {name: (list(t.shape), xxhash.xxh3_128_hexdigest(t.tobytes())) for name, t in tensors.items()}


@pytest.mark.parametrize(
    ("case", "layout"),
    [
        *((case, "vllm") for case in ("llama", "qwen3-moe", "step3p5", "step3p5-per-expert", "aliceai")),
        ("mimo", "vllm-mtp"),
        ("plamo2", "vllm-0.8"),
    ],
)
def test_the_golden_cases_are_drafted(tmp_path, case, layout):
    source = GOLDEN / case / "source"
    convert(source, tmp_path / "target", to=layout)
    draft = draft_recipe(source, tmp_path / "target")
    assert (draft.todos, draft.checks) == ((), ())
    (tmp_path / "draft.yaml").write_text(draft.recipe)
    convert(source, tmp_path / "out", recipe=tmp_path / "draft.yaml")
    found = digests(tmp_path / "out")
    assert found == digests(tmp_path / "target")
    if not (GOLDEN / case / "targets.json").exists():
        return
    held_by_vllm = json.loads((GOLDEN / case / "targets.json").read_text())["targets"][layout]["ranks"][0]
    assert found.keys() == held_by_vllm.keys()
    assert all(found[name] == (t["shape"], t["xxh3_128"]) for name, t in held_by_vllm.items() if "xxh3_128" in t)


def test_quantised_and_multi_rank_checkpoints_are_refused(tmp_path):
    with pytest.raises(InputError, match="quantised"):
        draft_recipe(GOLDEN / "step3p5-fp8/source")
    convert(GOLDEN / "llama/source", tmp_path / "out", tp=2)
    with pytest.raises(InputError, match="2 ranks"):
        draft_recipe(GOLDEN / "llama/source", tmp_path / "out")


def test_a_rope_permutation_drafted_on_four_heads_fits_eight(tmp_path, drafted, write):
    def model(heads):
        config = {"hidden_size": heads * 12, "num_attention_heads": heads, "num_key_value_heads": heads}
        q = np.random.default_rng(0).normal(size=(heads * 12, heads * 12)).astype("float32")
        return config, {"wq": q}, {"q": q.reshape(heads, 2, 6, -1).swapaxes(1, 2).reshape(q.shape)}

    config, source, target = model(4)
    assert "CHECK" not in drafted(source, target, config).recipe
    config, source, target = model(8)
    convert(write("sibling", source, config), tmp_path / "eight", recipe=tmp_path / "draft.yaml")
    assert np.array_equal(load_file(tmp_path / "eight/model.safetensors")["q"], target["q"])


def test_a_count_that_the_config_does_not_name_is_flagged(drafted):
    w = random_layer(0, "float32")["square"]
    recipe = drafted({"w": w}, {"v": w.reshape(4, 10, H).swapaxes(0, 1).reshape(H, H)}).recipe
    assert re.search(r"# CHECK: \w = 4 is a plain number", recipe), recipe
