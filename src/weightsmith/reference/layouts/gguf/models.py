"""A GGUF file as a whole: which parts of a model it holds, and what each architecture does to them."""

import re
from dataclasses import dataclass, replace

from torch import Tensor

from weightsmith.checkpoint.layout_names import GGUF
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BundledLayout, by_architecture
from weightsmith.reference.layouts.gguf import blocks
from weightsmith.reference.layouts.gguf.holder import Holder
from weightsmith.reference.layouts.gguf.names import IN_A_LAYER, OUTSIDE_THE_LAYERS
from weightsmith.reference.layouts.gguf.settings.architectures import CLASSES
from weightsmith.reference.layouts.gguf.settings.rope import DIVISORS, LONG, SHORT
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE
from weightsmith.support.errors import InputError

_FOR_PICTURES = re.compile(r"(.*\.)?(visual|vision_tower|multi_modal_projector)\..*")
_ROUTERS = ("router.weight", "shared_expert.output_gate")
_MAY_JOIN_EXPERTS = ("DeepseekV3", "Qwen3Next", "Qwen3_5Moe")
_OPTIONAL = ("vocabulary.draft_embedding", "vocabulary.draft_head")


@dataclass(frozen=True)
class _Habits:
    pairs_neighbours: bool = False
    adds_one: bool = False
    """Whether the file's norms hold the 1 that the published ones leave to run time."""
    names_by_place: bool = False
    """Whether `post_attention_layernorm` keeps that name, where it is otherwise the MLP's norm."""
    fuses: bool = False
    bare: tuple[str, ...] = ()
    """The roles whose names have no `.weight`."""


_HABITS = by_architecture(
    {
        (
            "LlamaForCausalLM",
            "MistralForCausalLM",
            "MixtralForCausalLM",
            "Ministral3ForCausalLM",
            "Mistral3ForConditionalGeneration",
            "GraniteForCausalLM",
        ): _Habits(pairs_neighbours=True),
        tuple(name for name in CLASSES if name.startswith(("Gemma", "Qwen3Next", "Qwen3_5"))): _Habits(
            adds_one=True, names_by_place=True
        ),
        ("GptOssForCausalLM", "Glm4MoeForCausalLM"): _Habits(names_by_place=True),
        "Step3p5ForCausalLM": _Habits(adds_one=True),
        "Plamo2ForCausalLM": _Habits(fuses=True, bare=("norm.after_attention", "norm.after_mlp")),
    }
)


def gguf(binding: Binding) -> None:
    habits = _HABITS.get(binding.config.config.architecture, _Habits())
    _leave_out(binding)
    latest: dict[object, Tensor] = {}
    for block in binding.model.blocks:
        layer = Holder(binding, block, latest)
        if habits.pairs_neighbours:
            blocks.pair_neighbours(layer)
        blocks.fused(layer, habits.fuses, binding.config.config.architecture.startswith(_MAY_JOIN_EXPERTS))
        for special in (blocks.input_major_experts, blocks.latent_attention, blocks.gated_delta_net, blocks.mamba):
            special(layer)
        for role in list(layer.left):
            _by_name(layer, role, habits)
    if binding.tied and "output.weight" not in binding.headers:
        embedding, head = (binding.model.with_role(role) for role in (EMBEDDING_ROLE, HEAD_ROLE))
        binding.put(replace(binding.stored[embedding.name], parts=(head,)))
    settings = (binding.headers.get(name) for name in (DIVISORS, SHORT, LONG))  # They are judged with the keys.
    binding.buffers += [Buffer(tensor.name, tensor.shape, None) for tensor in settings if tensor]


def _leave_out(binding: Binding) -> None:
    """Towers go into a file of their own, and drafts are optional."""
    binding.omits_on_purpose = binding.text_only = True
    binding.do_without(filter(_FOR_PICTURES.fullmatch, binding.stored))
    layers = {name.split(".")[1] for name in binding.headers if name.startswith("blk.")}
    for block in (block for block in binding.model.blocks if block.draft):
        for weight in block.own:
            optional = weight.role in _OPTIONAL and f"blk.{block.layer}.{IN_A_LAYER[weight.role]}.weight"
            if str(block.layer) not in layers or (optional and optional not in binding.headers):
                binding.leave_out([weight.name])


def _by_name(layer: Holder, role: str, habits: _Habits) -> None:
    names, module = IN_A_LAYER if layer.at else OUTSIDE_THE_LAYERS, role.removesuffix(".bias")
    if module not in names:
        path, weight = layer.binding.config.config.path, layer.left[role]
        raise InputError(f"{path}: llama.cpp has no place for {weight.name}, so no GGUF file can be this model.")
    name = "post_attention_norm" if habits.names_by_place and role == "post_attention_layernorm" else names[module]
    options: dict[str, object] = {}
    if name.endswith("norm"):
        options = {"float32": "required", "offset": -1.0 if habits.adds_one and name != "ssm_norm" else 0.0}
    elif role in _ROUTERS:
        options = {"float32": "kept"}
    ending = ".bias" if role.endswith(".bias") else "" if role in habits.bare else ".weight"
    layer.hold(name + ending, role, **options)


LAYOUTS = {GGUF: BundledLayout(gguf, only=CLASSES)}
