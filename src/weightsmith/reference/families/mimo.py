"""MiMo: a Qwen2 decoder, and a draft layer that predicts the token after next from its last hidden state."""

import torch
from torch import Tensor

from weightsmith.reference import decoder, layouts
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import EMBEDDING, HEAD, Linear
from weightsmith.reference.decoder import Decoder, Defaults
from weightsmith.reference.model import Model, State
from weightsmith.reference.registry import Registry
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings
from weightsmith.support.errors import InputError

_DRAFTS = "model.mtp_layers."


def build(config: Settings) -> Model:
    config.only(use_sliding_window=False, rope_scaling=None)
    stack = Decoder(config, Defaults(151936, 22016, 32768, key_heads=32), qkv_bias=True)
    model = stack.build([None] * stack.layers)
    steps = len(model.steps)
    for j in range(config.count("num_nextn_predict_layers")):
        _add_draft(stack, f"{_DRAFTS}{j}", stack.layers + j)
    del model.steps[steps + 4 :]  # Engines run the first draft layer only; the others are weights to check.
    return model


def _add_draft(stack: Decoder, at: str, layer: int) -> None:
    model, embedding, head = stack.model, stack.model.weights[EMBEDDING], stack.model.weights[HEAD]
    hidden_norm, token_norm = stack.norm(f"{at}.hidden_layernorm"), stack.norm(f"{at}.token_layernorm")
    project = Linear(model, f"{at}.input_proj", stack.width, 2 * stack.width)

    def join(run: Run, state: State) -> Tensor:
        following = run.lookup(embedding, state.tokens[:, 1:])
        following[:, 0] = 0  # The engines' rule for the first position.
        both = torch.cat([hidden_norm(run, state.hidden[:, :-1]), token_norm(run, following)], -1)
        state.hidden = project(run, both)
        return state.hidden

    model.step(layer, "draft_input", join, reuses=(embedding,), draft=True)
    norm = stack.norm(f"{at}.input_layernorm")
    model.residual(layer, "draft_attention", norm, stack.attention(at, None), draft=True)
    norm = stack.norm(f"{at}.post_attention_layernorm")
    model.residual(layer, "draft_mlp", norm, stack.mlp(at), draft=True)
    final = stack.norm(f"{at}.final_layernorm")
    model.step(
        layer,
        "draft_head",
        lambda run, state: final(run, state.hidden),
        reuses=(head,),
        head=head,
        draft=True,
    )


def _leave_out_drafts(binding: Binding) -> None:
    binding.leave_out(name for name in binding.stored if name.startswith(_DRAFTS))


def hf(binding: Binding) -> None:
    layouts.published(binding)
    if not any(name.startswith(_DRAFTS) for name in binding.headers):
        _leave_out_drafts(binding)
    if not binding.config.count("num_nextn_predict_layers"):
        binding.ignore(r"model\.mtp_layers\..*")


def vllm(binding: Binding) -> None:
    _leave_out_drafts(binding)
    decoder.vllm(binding)
    used = binding.config.used
    if used["head_dim"] * used["num_attention_heads"] != used["hidden_size"]:
        binding.warnings.append("vLLM 0.26.0 ignores MiMo's head_dim and cannot load this model; 0.35.0 reads it.")


def vllm_mtp(binding: Binding) -> None:
    layers, drafts = (
        binding.config.used["num_hidden_layers"],
        binding.config.count("num_nextn_predict_layers"),
    )
    if not drafts:
        raise InputError(f"{binding.config.config.path}: num_nextn_predict_layers is 0, so there is no draft model.")
    binding.leave_out(name for name in binding.stored if not name.startswith((_DRAFTS, EMBEDDING, HEAD)))
    layouts.fuse_projections(binding)
    for j in reversed(range(drafts)):
        for module in ("self_attn.", "mlp.", "input_layernorm.", "post_attention_layernorm."):
            binding.move(f"{_DRAFTS}{j}.{module}", f"{_DRAFTS}{j}.mtp_block.{module}")
        binding.move(f"{_DRAFTS}{j}.", f"{_DRAFTS}{layers + j}.")
    layouts.sharded_state(binding, tie=False)
    if layouts.is_tied(binding) and {EMBEDDING, HEAD} <= binding.headers.keys():
        binding.copies[HEAD] = EMBEDDING


def register(registry: Registry) -> None:
    registry.add_family("MiMoForCausalLM", build, {"hf": hf, "vllm": vllm, "vllm-mtp": vllm_mtp})
