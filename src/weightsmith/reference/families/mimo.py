"""MiMo: a Qwen2 decoder, and a draft layer that predicts the token after next from its last hidden state."""

import torch
from torch import Tensor

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import EMBEDDING, HEAD, Linear
from weightsmith.reference.decoder import Decoder, Defaults, late_windows
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model, State
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings

_DRAFTS = "model.mtp_layers."


def build(config: Settings) -> Model:
    config.only(qk_norm=False)
    stack = Decoder(config, Defaults(vocabulary=151936, inner=22016, positions=32768, key_heads=32), qkv_bias=True)
    windows = late_windows(config, stack.layers)
    model = stack.build(windows)
    steps = len(model.steps)
    for j in range(config.count("num_nextn_predict_layers")):
        _add_draft(stack, f"{_DRAFTS}{j}", stack.layers + j, windows[0])  # The authors build it as layer 0.
    del model.steps[steps + 4 :]  # Engines run the first draft layer only; the others are weights to check.
    return model


def _add_draft(stack: Decoder, at: str, layer: int, window: int | None) -> None:
    model, embedding, head = stack.model, stack.model.weights[EMBEDDING], stack.model.weights[HEAD]
    hidden_norm, token_norm = (stack.norm(f"{at}.{part}_layernorm", f"norm.{part}") for part in ("hidden", "token"))
    project = Linear(model, f"{at}.input_proj", stack.width, 2 * stack.width, role="draft.input")

    def join(run: Run, state: State) -> Tensor:
        following = run.lookup(embedding, state.tokens[:, 1:])
        following[:, 0] = 0  # The engines' rule for the first position.
        both = torch.cat([hidden_norm(run, state.hidden[:, :-1]), token_norm(run, following)], -1)
        state.hidden = project(run, both)
        return state.hidden

    model.step(layer, "draft_input", join, reuses=(embedding,), draft=True)
    norm = stack.norm(f"{at}.input_layernorm", "norm.attention")
    model.residual(layer, "draft_attention", norm, stack.attention(at, window), draft=True)
    norm = stack.norm(f"{at}.post_attention_layernorm", "norm.mlp")
    model.residual(layer, "draft_mlp", norm, stack.mlp(at), draft=True)
    final = stack.norm(f"{at}.final_layernorm", "norm.final")
    model.step(
        layer,
        "draft_head",
        lambda run, state: final(run, state.hidden),
        reuses=(head,),
        head=head,
        draft=True,
    )


def _published(binding: Binding) -> None:
    if not any(name.startswith(_DRAFTS) for name in binding.headers):
        binding.leave_out(name for name in binding.stored if name.startswith(_DRAFTS))
    if not binding.config.count("num_nextn_predict_layers"):
        binding.ignore(r"model\.mtp_layers\..*")


FAMILIES = {"MiMoForCausalLM": Family(build, {HF: _published})}
