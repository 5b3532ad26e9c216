"""Random recipes against a naive implementation on whole arrays, in numpy and einops; then back again."""

import math

import einops
import numpy as np
import pytest
import torch
from folder_tools import assert_same_bits, load, save, write_recipe

from weightsmith import convert
from weightsmith.conversion import jobs
from weightsmith.plan import nodes, ranges, rearrange


def grouped(rng, names):
    groups = []
    for name in names:
        if groups and rng.random() < 0.5:
            groups[-1].append(name)
        else:
            groups.append([name])
    return groups


ALL_KINDS = ["rearrange", "rearrange", "repeat", "pad", "offset", "scale", "reorder"]


def random_op(rng, array, kinds):
    """An operation for a recipe, and its result. The arithmetic is exact, so that it comes back bit for bit."""
    kind = rng.choice(kinds)
    if kind == "reorder" and array.shape[-1] > 2:
        edges, order = np.sort(rng.choice(range(1, array.shape[-1]), 2, replace=False)), rng.permutation(3).tolist()
        parts = np.split(array, edges, -1)
        spec = {"axis": array.ndim - 1, "parts": [part.shape[-1] for part in parts], "order": order}
        return {"reorder": spec}, np.concatenate([parts[index] for index in order], -1)
    if kind == "offset":
        return {"offset": "3 / 4"}, array + np.float32(0.75)
    if kind in ("scale", "reorder"):
        return {"scale": -2}, array * np.float32(-2)
    if kind == "pad":
        extra = [int(rng.integers(3)) for _ in array.shape]
        padded = np.pad(array, [(0, size) for size in extra])
        return {"pad": list(padded.shape)}, padded
    sizes, left = {}, []
    for axis, size in enumerate(array.shape):
        first = int(rng.choice([d for d in range(1, size + 1) if size % d == 0]))
        sizes |= {f"a{axis}": first, f"b{axis}": size // first}
        left.append([f"a{axis}", f"b{axis}"])
    if kind == "repeat":
        sizes["new"] = int(rng.integers(2, 4))
    right = grouped(rng, rng.permutation(list(sizes)).tolist())
    right = [*right[:3], [name for group in right[3:] for name in group]] if len(right) > 3 else right
    pattern = " -> ".join(" ".join(f"({' '.join(group)})" for group in side) for side in (left, right))
    return {str(kind): pattern, "sizes": sizes}, einops.repeat(array, pattern, **sizes)


def random_rule(rng, prefix, ranks, kinds):
    """A rule, its source tensors and each rank's expected targets."""
    base = [int(rng.choice([1, 2, 3, 4, 6, 8])) for _ in range(rng.integers(1, 4))]
    count, axis = int(rng.choice([0, 0, 3, 12])), int(rng.integers(len(base)))
    sources, shapes, parts = {}, {}, []
    for part in range(rng.integers(1, 4)):
        shape = [*base[:axis], int(rng.choice([2, 3, 4])), *base[axis + 1 :]]
        template = f"{prefix}.{{e}}.in{part}" if count else f"{prefix}.in{part}"
        arrays = [rng.integers(1, 999, shape).astype(np.float32) for _ in range(count or 1)]
        sources |= {template.format(e=e): array for e, array in enumerate(arrays)}
        shapes[template] = shape
        parts.append(np.stack(arrays) if count else arrays[0])
    rule = {"from": shapes, "ops": [], "to": f"{prefix}.out"}
    rule |= {"stack": {"e": count}} if count else {}
    rule |= {"concat": axis + bool(count)} if len(parts) > 1 else {}
    array = np.concatenate(parts, axis + bool(count))
    for _ in range(rng.integers(3)):
        op, array = random_op(rng, array, kinds)
        rule["ops"].append(op)
    targets, axis, ending = {rule["to"]: array}, int(rng.integers(array.ndim)), rng.integers(4)
    if ending == 0 and array.shape[axis] > 1:
        cut = int(rng.integers(1, array.shape[axis]))
        rule |= {"split": axis, "to": {f"{prefix}.a": cut, f"{prefix}.b": array.shape[axis] - cut}}
        targets = dict(zip(rule["to"], np.split(array, [cut], axis), strict=True))
    elif ending == 1:
        rule |= {"unstack": {"n": len(array)}, "to": f"{prefix}.out.{{n + 1}}"}
        targets = {f"{prefix}.out.{n + 1}": np.asarray(entry) for n, entry in enumerate(array)}
    elif array.shape[axis] % ranks == 0:
        rule["shard"] = {"axis": axis, "parts": [{"size": array.shape[axis]}]}
        return rule, sources, [{rule["to"]: piece} for piece in np.split(array, ranks, axis)]
    return rule, sources, [targets] * ranks


def as_torch(arrays):
    return {name: torch.tensor(array.copy()) for name, array in arrays.items()}


@pytest.mark.parametrize("seed", range(40))
def test_a_random_plan_equals_the_naive_result_and_comes_back(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    if seed % 4:  # Tiny buffers take these tensors down the paths that huge ones go.
        monkeypatch.setattr(jobs, "PIECE_BYTES", int(rng.choice([100, 256, 1000])))
        monkeypatch.setattr(jobs, "TILE_BYTES", int(rng.choice([64, 400])))
        monkeypatch.setattr(nodes, "_SEEK_BYTES", int(rng.choice([16, 1000])))
        for module in (nodes, rearrange):
            monkeypatch.setattr(module, "WINDOW_BYTES", 200)
    assert_round_trip(tmp_path, rng, ALL_KINDS)


@pytest.mark.parametrize("seed", range(30))
def test_random_moves_give_the_same_when_copied_as_byte_ranges(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(1000 + seed)
    monkeypatch.setattr(ranges, "SHORTEST_BYTES", 0)
    monkeypatch.setattr(jobs, "PIECE_BYTES", int(rng.choice([24, 100, 1000])))
    assert_round_trip(tmp_path, rng, ["pad", "reorder"])


def assert_round_trip(tmp_path, rng, kinds):
    ranks = int(rng.choice([1, 2]))
    rules, sources, expected = zip(*(random_rule(rng, f"t{index}", ranks, kinds) for index in range(5)), strict=True)
    tensors = as_torch({name: array for arrays in sources for name, array in arrays.items()})
    recipe = write_recipe(tmp_path / "r.yaml", list(rules), files="ranks", tensor_parallel=True)
    convert(save(tmp_path / "source", tensors), tmp_path / "out", recipe=recipe, tp=ranks, max_shard_size=9000)
    for rank in range(ranks):
        wanted = {name: array for per_rank in expected for name, array in per_rank[rank].items()}
        assert_same_bits(load(tmp_path / "out", f"model-rank-{rank}-*"), as_torch(wanted))
    convert(tmp_path / "out", tmp_path / "back", recipe=recipe, to="hf")
    assert_same_bits(load(tmp_path / "back"), tensors)


def test_neg_exp_is_the_rounded_double_result(tmp_path):
    values = torch.linspace(-9, 9, 1001).bfloat16()
    recipe = write_recipe(tmp_path / "r.yaml", [{"from": "a", "shape": [1001], "ops": ["neg_exp"]}])
    convert(save(tmp_path / "source", {"a": values}), tmp_path / "out", recipe=recipe)
    assert_same_bits(load(tmp_path / "out"), {"a": torch.tensor([-math.exp(v) for v in values.tolist()])})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
def test_a_fill_is_rounded_as_torch_rounds_it(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(jobs, "PIECE_BYTES", 50)
    rules = [{"from": "a", "shape": [1]}, {"to": "b", "fill": -0.1, "shape": [7, 9], "dtype": dtype}]
    source = save(tmp_path / "source", {"a": torch.ones(1)})
    convert(source, tmp_path / "out", recipe=write_recipe(tmp_path / "r.yaml", rules))
    filled = torch.full((7, 9), -0.1, dtype=getattr(torch, dtype))
    assert_same_bits(load(tmp_path / "out"), {"a": torch.ones(1), "b": filled})
