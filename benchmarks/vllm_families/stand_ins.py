"""Plain PyTorch for two kernels that vLLM's CPU build lacks. Each reads the engine's own parameters."""

import torch
from engine_variants.vllm_loading import accept_any_model
from torch import Tensor
from torch.nn import functional
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.fused_moe.experts.cpu_moe import CPUUnquantizedExperts
from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention
from vllm.utils.torch_utils import LayerNameType, _resolve_layer_name


def delta_rule():
    """vLLM's kernel is for bfloat16 alone. This one handles one whole prompt, and keeps no state."""

    # vLLM registers this as an operator, by its annotations and by the name of its output.
    def recurrence(qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor, layer_name: LayerNameType) -> None:
        layer = get_forward_context().no_compile_layers[_resolve_layer_name(layer_name)]
        taps = layer.conv1d.weight
        qkv = functional.conv1d(qkv.T, taps, padding=taps.shape[-1] - 1, groups=len(taps)).T[: len(qkv)]
        q, k, v = (part[0] for part in layer.rearrange_mixed_qkv(functional.silu(qkv).contiguous()))
        q, k = (unit(part).repeat_interleave(v.shape[1] // part.shape[1], 1) for part in (q, k))
        kept = torch.exp(-layer.A_log.exp() * functional.softplus(a + layer.dt_bias))
        state = torch.zeros(v.shape[1], k.shape[2], v.shape[2])
        for t in range(len(v)):
            state = state * kept[t, :, None, None]
            surprise = v[t] - torch.einsum("hk,hkv->hv", k[t], state)
            state = state + torch.einsum("hk,hv,h->hkv", k[t], surprise, b[t].sigmoid())
            core_attn_out[t] = torch.einsum("hk,hkv->hv", q[t], state) / k.shape[2] ** 0.5

    gdn_attention.cpu_gdn_attention_core = recurrence


def unit(vectors):
    return vectors / (vectors.square().sum(-1, keepdim=True) + 1e-6).sqrt()


def squared_relu_experts():
    """vLLM has ungated experts only on accelerators."""

    def apply(self, output, hidden_states, w1, w2, topk_weights, topk_ids, **_):
        inner = torch.einsum("th,tkih->tki", hidden_states, w1[topk_ids]).relu().square()
        output.copy_(torch.einsum("tki,tkhi,tk->th", inner, w2[topk_ids], topk_weights))

    accept_any_model()
    CPUUnquantizedExperts.process_weights_after_loading = lambda self, layer: None
    CPUUnquantizedExperts.apply = apply
