"""MLPs, experts and lone matrices. Each function takes where the module is, and the names that are not the usual."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from weightsmith.reference.anatomy.pieces import Piece
from weightsmith.reference.weight import Weight

_GATED = {"down": "down_proj", "gate": "gate_proj", "up": "up_proj", "gate_up": "gate_up_proj"}


def mlp(at: str = "mlp", **names: str) -> Piece:
    """With or without a gate, which `gate_up` holds over up."""
    return Piece("mlp", at, _GATED | names, _widths)


def shared_expert(at: str, name: str, **names: str) -> Piece:
    """`at` is the module of the routed experts, here and in those below."""
    return Piece("shared_expert", at, {member: f"{name}.{own}" for member, own in _GATED.items()} | names, _widths)


def experts(at: str = "mlp", **names: str) -> Piece:
    """Those that transformers saves one to a tensor."""
    return Piece("experts", at, {member: f"experts.{{e}}.{own}" for member, own in (_GATED | names).items()}, _widths)


def packed_experts(at: str, gate_up: str = "experts.gate_up_proj", down: str = "experts.down_proj") -> Piece:
    return Piece("experts", at, {"down": down, "gate_up": gate_up}, _widths)


def input_major_experts(at: str, fused: str) -> Piece:
    """Their matrices are [in, out]. `fused` is `gate_up`, or `interleaved` where the two alternate."""
    names = {"down": "experts.down_proj", fused: "experts.gate_up_proj"}
    return Piece("input_major_experts", at, names | {f"{m}_bias": f"{name}_bias" for m, name in names.items()}, _whole)


def router(at: str = "mlp", weight: str = "gate", bias: str = "gate.e_score_correction_bias") -> Piece:
    return Piece("router", at, {"weight": weight, "bias": bias}, _whole)


def table(at: str) -> Piece:
    """Rows that are looked up as the embedding's are."""
    return Piece("vocabulary", at, {"table": "weight"}, _widths)


def projection(at: str) -> Piece:
    """A matrix of which each rank computes some outputs."""
    return Piece("projection", at, {"weight": "weight"}, _widths)


def _widths(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    inner = members.keys() - {"output_gate"}
    found = {name: replace(members[name], split="columns" if name == "down" else "rows") for name in inner}
    if fused := found.get("gate_up"):
        found["gate_up"] = replace(fused, runs=(fused.run("gate", fused.rows // 2), fused.run("up", fused.rows // 2)))
    return found


def _whole(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    return {}
