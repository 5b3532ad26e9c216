"""The layers that mix positions without attention. Each function takes where the module is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from weightsmith.reference.anatomy.pieces import Piece
from weightsmith.reference.weight import Split, Weight

_Run = tuple[str, int, Split, int]
"""A name, rows, a split and heads."""
_BY_HEAD = {"log_rate": "A_log", "step_bias": "dt_bias"}


def mamba2(at: str) -> Piece:
    names = {"in": "in_proj", "conv": "conv1d", "D": "D", "norm": "norm", "out": "out_proj"}
    return Piece("mamba2", at, _BY_HEAD | names, _mamba2)


def gated_delta_net(at: str = "linear_attn") -> Piece:
    """`qkvz` and `ba` are grouped by key head; the other inputs are not."""
    inputs = {name: f"in_proj_{name}" for name in ("qkvz", "ba", "qkv", "z", "b", "a")}
    return Piece("gated_delta_net", at, _BY_HEAD | inputs | {"conv": "conv1d", "out": "out_proj"}, _gated_delta_net)


def short_convolution(at: str = "conv") -> Piece:
    return Piece("short_convolution", at, {"in": "in_proj", "conv": "conv", "out": "out_proj"}, _short_convolution)


def _mamba2(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    heads, inner = members["log_rate"].rows, members["out"].columns
    groups = getattr(config, "mamba_n_groups", None) or config.n_groups
    states = (members["conv"].rows - inner) // 2
    mixed: list[_Run] = [("x", inner, "rows", heads), *((name, states, "shared heads", groups) for name in "BC")]
    runs = {"conv": mixed, "in": [("z", inner, "rows", heads), *mixed, ("dt", heads, "rows", 0)]}
    return _shaped(members, runs)


def _gated_delta_net(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    heads, groups, values = members["log_rate"].rows, config.linear_num_key_heads, members["out"].columns
    keys = (members["conv"].rows - values) // 2
    mixed: list[_Run] = [("q", keys, "rows", groups), ("k", keys, "rows", groups), ("v", values, "rows", heads)]
    rates: list[_Run] = [("b", heads, "rows", 0), ("a", heads, "rows", 0)]
    found = _shaped(members, {"conv": mixed, "qkv": mixed, "qkvz": [*mixed, ("z", values, "rows", heads)], "ba": rates})
    return found | {name: replace(found[name], groups=groups, heads=groups) for name in {"qkvz", "ba"} & found.keys()}


def _short_convolution(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    return _shaped(members, {"in": [(name, members["conv"].rows, "rows", 0) for name in ("B", "C", "x")]})


def _shaped(members: Mapping[str, Weight], runs: Mapping[str, list[_Run]]) -> dict[str, Weight]:
    return {
        name: replace(
            weight,
            split="columns" if name == "out" else "rows",
            runs=tuple(weight.run(*run) for run in runs.get(name, ())),
        )
        for name, weight in members.items()
    }
