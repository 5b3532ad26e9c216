"""What is particular to each of mlx-lm's models, from its code at version 0.32.2."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from weightsmith.reference.by_role import by_architecture

_TABLES = r".*self_attn\.rotary_emb\.inv_freq"
_ATTENTION_BIASES = r".*self_attn\.\w+\.bias"
_TOWERS = r"(vision_tower|multi_modal_projector)\..*"


@dataclass(frozen=True)
class Quirks:
    head: Literal["unless tied", "always", "never", "if stored"] = "unless tied"
    """When it has a head apart from its embedding."""
    skips_tied_head: bool = False
    """Whether it drops one that is stored all the same. If not, it refuses the folder."""
    drops: str = ""
    """The other tensors that it drops, as a regular expression. It refuses any that it has no place for."""
    lacks: str = ""
    """The weights that it has no place for, by their published names."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Regular expressions and their replacements, from published names to its own."""
    switch: str = "switch_mlp"
    """The module that holds the stacked experts."""
    adds_one: str = ""
    """The norms that hold the 1 which the published ones leave to run time, as a regular expression."""
    attends_in_latents: bool = False

    def renamed(self, name: str) -> str:
        for old, new in self.names.items():
            name = re.sub(old, new, name, count=1)
        return name


_LLAMA = Quirks(skips_tied_head=True, drops=_TABLES)
_QWEN3 = Quirks(skips_tied_head=True, lacks=_ATTENTION_BIASES)
_GEMMA3 = Quirks(head="if stored", lacks=_ATTENTION_BIASES)
_WRAPPED = {r"^model\.(language_model\.)?": "language_model.model.", r"^lm_head\.": "language_model.lm_head."}
_QWEN_NORMS = r".*(_layernorm|model\.norm|\.[qk]_norm)\.weight"
_QWEN_TOWER = r"(visual|vision_tower)\..*"

QUIRKS = by_architecture(
    {
        ("LlamaForCausalLM", "MistralForCausalLM", "Ministral3ForCausalLM", "Qwen2ForCausalLM"): _LLAMA,
        "SmolLM3ForCausalLM": _LLAMA,
        "MiMoForCausalLM": replace(_LLAMA, drops=rf"{_TABLES}|model\.mtp_layers\..*"),
        ("Qwen3ForCausalLM", "Qwen3MoeForCausalLM"): _QWEN3,
        ("GraniteForCausalLM", "MixtralForCausalLM"): Quirks(skips_tied_head=True),
        "GraniteMoeForCausalLM": Quirks(),
        "GraniteMoeHybridForCausalLM": Quirks(skips_tied_head=True),
        ("GemmaForCausalLM", "Gemma2ForCausalLM"): Quirks(head="never", lacks=_ATTENTION_BIASES),
        "Gemma3ForCausalLM": _GEMMA3,
        "Gemma3ForConditionalGeneration": replace(_GEMMA3, drops=_TOWERS),
        "Gemma4ForCausalLM": Quirks(drops=_TABLES, lacks=_ATTENTION_BIASES, switch="experts.switch_glu"),
        "Mistral3ForConditionalGeneration": replace(_LLAMA, drops=f"{_TABLES}|{_TOWERS}"),
        ("CohereForCausalLM", "Cohere2ForCausalLM", "Lfm2ForCausalLM"): Quirks(head="never"),
        ("Exaone4ForCausalLM", "Olmo3ForCausalLM", "OlmoeForCausalLM", "Phi3ForCausalLM"): Quirks(),
        ("Mamba2ForCausalLM", "MiniMaxM2ForCausalLM", "Plamo2ForCausalLM", "Starcoder2ForCausalLM"): Quirks(),
        "Olmo2ForCausalLM": Quirks(drops=_TABLES),
        ("Glm4ForCausalLM", "Glm4MoeForCausalLM", "Qwen2MoeForCausalLM"): Quirks(head="always"),
        "PhiForCausalLM": Quirks(head="always", lacks=r".*\.[qk]_layernorm\..*"),
        "DeepseekV2ForCausalLM": Quirks(head="always", lacks=r".*\.mlp\..*\.bias"),
        "DeepseekV3ForCausalLM": Quirks(
            head="always", drops=rf"{_TABLES}|model\.layers\.61\..*", attends_in_latents=True
        ),
        "GptOssForCausalLM": Quirks(head="always", switch="experts"),
        "NemotronHForCausalLM": Quirks(
            head="always",
            drops=r"mtp\..*",
            names={r"switch_mlp\.up_proj": "switch_mlp.fc1", r"switch_mlp\.down_proj": "switch_mlp.fc2"},
        ),
        "GPT2LMHeadModel": Quirks(head="never", lacks=r".*cross_?att.*", names={r"^transformer\.": "model."}),
        "GPTNeoXForCausalLM": Quirks(
            head="always",
            drops=r".*\.attention\.(bias|masked_bias|rotary_emb\.inv_freq)",
            names={r"^gpt_neox\.layers\.": "h.", r"^gpt_neox\.": "", "^": "model."},
        ),
        ("Qwen2VLForConditionalGeneration", "Qwen2_5_VLForConditionalGeneration"): Quirks(
            drops=_QWEN_TOWER, names=_WRAPPED
        ),
        "Qwen3VLForConditionalGeneration": Quirks(drops=_QWEN_TOWER, lacks=_ATTENTION_BIASES, names=_WRAPPED),
        "Qwen3VLMoeForConditionalGeneration": Quirks(drops=_QWEN_TOWER, lacks=_ATTENTION_BIASES, names=_WRAPPED),
        "Qwen3NextForCausalLM": Quirks(adds_one=_QWEN_NORMS),
        ("Qwen3_5ForConditionalGeneration", "Qwen3_5MoeForConditionalGeneration"): Quirks(
            skips_tied_head=True,
            drops=r"(vision_tower|model\.visual)\..*|.*mtp\..*",
            names=_WRAPPED,
            adds_one=_QWEN_NORMS,
        ),
        "Step3p5ForCausalLM": Quirks(
            head="always",
            lacks=_ATTENTION_BIASES,
            names={
                r"\.moe\.gate\.": ".mlp.gate.gate.",
                r"\.moe\.router_bias": ".mlp.gate.router_bias",
                r"\.moe\.": ".mlp.",
                r"\.share_expert\.": ".mlp.share_expert.",
            },
            adds_one=r".*norm.*",
        ),
    }
)
