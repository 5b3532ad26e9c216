"""The blocks of which llama.cpp holds more than a weight under another name."""

import torch
from torch import Tensor

from weightsmith.reference.layouts.gguf.holder import Holder, grouped_by

_CONVOLUTION = "ssm_conv1d.weight"


def pair_neighbours(layer: Holder) -> None:
    """llama.cpp turns rows (2j, 2j + 1) of a head together, where the equations turn (j, j + size/2)."""
    for role in layer.left.keys() & {"attention.q", "attention.k", "attention.q.bias", "attention.k.bias"}:
        heads = layer.left[role.removesuffix(".bias")].heads
        layer.orders[role] = torch.arange(layer.left[role].rows).view(heads, -1, 2).mT.flatten()


def fused(layer: Holder, always: bool, joins_experts: bool) -> None:
    """Most architectures take attention either way, and a few take the experts so too."""
    if "attention.q" in layer.left and (always or layer.in_file("attn_qkv.weight")):
        layer.hold("attn_qkv.weight", *(f"attention.{part}" for part in "qkv"))
        if "attention.q.bias" in layer.left:
            layer.hold("attn_qkv.bias", *(f"attention.{part}.bias" for part in "qkv"))
    if "mlp.gate" in layer.left and always:
        layer.hold("ffn_up.weight", "mlp.gate", "mlp.up")
    together = joins_experts and layer.in_file("ffn_gate_up_exps.weight")
    if "experts.gate" in layer.left and together:
        layer.hold("ffn_gate_up_exps.weight", "experts.gate", "experts.up")
    if (packed := layer.left.get("experts.gate_up")) and not together:
        shapes = dict.fromkeys(("ffn_gate_exps.weight", "ffn_up_exps.weight"), (packed.rows // 2, packed.columns))
        layer.spread("experts.gate_up", shapes, lambda w: [[half] for half in w.chunk(2)])


def input_major_experts(layer: Holder) -> None:
    """They are published as [in, out], with gate and up in alternate columns."""
    kind = "input_major_experts"
    if (down := layer.left.get(f"{kind}.down")) is None:
        return
    inner, width = down.shape
    matrices, biases = (
        {f"ffn_{part}_exps.{end}": shape for part in ("gate", "up")}
        for end, shape in (("weight", (inner, width)), ("bias", (inner,)))
    )
    layer.spread(f"{kind}.interleaved", matrices, lambda w: [[w.T[0::2]], [w.T[1::2]]])
    layer.spread(f"{kind}.interleaved_bias", biases, lambda b: [[b[0::2]], [b[1::2]]])
    layer.spread(f"{kind}.down", {"ffn_down_exps.weight": (width, inner)}, lambda w: [[w.T]])
    layer.hold("ffn_down_exps.bias", f"{kind}.down_bias")


def latent_attention(layer: Holder) -> None:
    """Each head's keys are transposed, as they are multiplied into its query. Older files hold the whole."""
    if (up := layer.left.get("latent_attention.kv_b")) is None or layer.in_file("attn_kv_b.weight"):
        return
    heads, rank = up.heads, up.columns
    values = layer.left["latent_attention.o"].columns // heads
    keys = up.rows // heads - values

    def views(weight: Tensor) -> list[list[Tensor]]:
        by_head = weight.view(heads, -1, rank)
        return [[by_head[:, :keys].mT], [by_head[:, keys:]]]

    shapes = {"attn_k_b.weight": (heads, rank, keys), "attn_v_b.weight": (heads, values, rank)}
    layer.spread("latent_attention.kv_b", shapes, views)


def gated_delta_net(layer: Holder) -> None:
    kind = "gated_delta_net"
    if (conv := layer.left.get(f"{kind}.conv")) is None:
        return
    if f"{kind}.qkv" in layer.left:
        _value_heads_dealt_round(layer)
    elif layer.in_file("ssm_in.weight"):
        layer.hold("ssm_in.weight", f"{kind}.qkvz")
    else:
        _projections_apart(layer)
    layer.hold(_CONVOLUTION, f"{kind}.conv", shape=(conv.rows, conv.columns), float32="required")
    layer.hold("ssm_a", f"{kind}.log_rate", exponential=True)
    layer.hold("ssm_dt.bias", f"{kind}.step_bias")


def _projections_apart(layer: Holder) -> None:
    """They are published key head by key head."""
    weight = layer.left["gated_delta_net.qkvz"]
    sizes, gate = [run.rows // weight.groups for run in weight.runs], weight.runs[-1]

    def views(values: Tensor) -> list[list[Tensor]]:
        *mixed, z = values.view(weight.groups, -1, weight.columns).split(sizes, 1)
        return [mixed, [z]]

    shapes = {"attn_qkv.weight": (weight.rows - gate.rows, weight.columns), "attn_gate.weight": gate.shape}
    layer.spread("gated_delta_net.qkvz", shapes, views)


def _value_heads_dealt_round(layer: Holder) -> None:
    """llama.cpp gives value head i the key head i mod n, where the published model gives it i div (values / n)."""
    kind = "gated_delta_net"
    query, key, value = layer.left[f"{kind}.qkv"].runs
    groups, each = key.heads, value.heads // key.heads
    for member in ("qkv", "conv", "z", "b", "a", "log_rate", "step_bias") if each > 1 else ():
        first = query.rows + key.rows if member in ("qkv", "conv") else 0
        layer.orders[f"{kind}.{member}"] = grouped_by(layer.left[f"{kind}.{member}"], first, groups, each)
    joined = {
        "attn_qkv_gate": {"qkv": "attn_qkv", "z": "attn_gate"},
        "ssm_beta_alpha": {"b": "ssm_beta", "a": "ssm_alpha"},
    }
    for together, apart in joined.items():
        if layer.in_file(f"{together}.weight"):
            layer.hold(f"{together}.weight", *(f"{kind}.{member}" for member in apart))
            continue
        for member, name in apart.items():
            layer.hold(f"{name}.weight", f"{kind}.{member}")
    if each > 1:
        out = layer.left[f"{kind}.out"]
        layer.spread(
            f"{kind}.out", {"ssm_out.weight": out.shape}, lambda w: [[w.view(len(w), groups, each, -1).transpose(1, 2)]]
        )


def mamba(layer: Holder) -> None:
    if (z := layer.left.get("mamba.z")) is None:
        return
    by_head = torch.arange(2 * z.rows).view(z.heads, 2, -1).transpose(0, 1).flatten()  # Each head's z, then its x.
    layer.hold("ssm_in.weight", "mamba.z", "mamba.x", order=by_head)
    layer.hold("ssm_x.weight", "mamba.B", "mamba.C", "mamba.dt")
    conv = layer.left["mamba.conv"]
    layer.hold(_CONVOLUTION, "mamba.conv", shape=(conv.rows, conv.columns), float32="required")
    layer.hold("ssm_dt.bias", "mamba.step_bias")
    for part in ("B", "C", "dt"):
        layer.hold(f"ssm_{part.lower()}_norm", f"mamba.{part}_norm")
    for part in "AD":
        _one_per_head(layer, f"ssm_{part.lower()}", f"mamba.{part}")


def _one_per_head(layer: Holder, name: str, role: str) -> None:
    weight = layer.left[role]
    repeats = weight.rows * weight.columns // weight.heads
    layer.hold(name, role, shape=(weight.heads,), arrange=lambda v: v.repeat_interleave(repeats), float32="required")
