"""Where vLLM's code for one model departs from its code for the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from weightsmith.reference.binding import Binding
from weightsmith.reference.stored import Float32


@dataclass(frozen=True)
class Overrides:
    float32: Mapping[str, Float32] = field(default_factory=dict)
    """By role, or by kind of block."""
    router_bias: str = "experts.gate.e_score_correction_bias"
    no_pipeline: str | None = "which of its stages holds what has not been checked against vLLM"
    """Why pipeline stages cannot be judged; None where vLLM has shown them."""


_PIPELINED = Overrides(no_pipeline=None)
_BY_ARCHITECTURE = {
    "LlamaForCausalLM": _PIPELINED,
    "MistralForCausalLM": _PIPELINED,
    "Qwen2ForCausalLM": _PIPELINED,
    "Qwen3ForCausalLM": _PIPELINED,
    "Qwen3MoeForCausalLM": _PIPELINED,
    "MiMoForCausalLM": _PIPELINED,
    "Step3p5ForCausalLM": Overrides(
        {"router.weight": "required"}, "experts.routed_experts.e_score_correction_bias", no_pipeline=None
    ),
    "AliceAIForCausalLM": Overrides(no_pipeline="vLLM has no pipeline parallelism for AliceAI"),
    "Plamo2ForCausalLM": Overrides({"norm": "kept"}),  # Their offsets are added in.
}


def overrides_for(binding: Binding) -> Overrides:
    return _BY_ARCHITECTURE.get(binding.config.config.architecture, Overrides())
