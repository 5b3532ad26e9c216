"""Where vLLM holds routed experts, their router, and the expert that they share."""

from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import Members, module_of
from weightsmith.reference.codecs.components import component_name, holds
from weightsmith.reference.codecs.holding import ScaledOtherwise
from weightsmith.reference.layouts.vllm.fusing import fuse
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import Split, Weight


def router(binding: Binding, members: Members) -> None:
    at, overrides = _mixture(members), overrides_for(binding)
    binding.hold(f"{at}.{overrides.router}.weight", members["weight"])
    if "bias" in members:
        binding.hold(f"{at}.{overrides.router_bias}", members["bias"], float32="required")


def experts(binding: Binding, members: Members) -> None:
    at = f"{_mixture(members)}.experts.routed_experts"
    inputs = tuple(members[name] for name in ("gate", "up", "gate_up") if name in members)
    binding.put(ScaledOtherwise(f"{at}.w13_weight", inputs, joint_input=True))
    binding.put(ScaledOtherwise(f"{at}.w2_weight", (members["down"],), joint_input=True))


def input_major_experts(binding: Binding, members: Members) -> None:
    """vLLM turns them to [out, in]. Gate and up rows that alternate stay so, and are cut as one."""
    at, fused = f"{_mixture(members)}.experts.routed_experts", "gate_up" if "gate_up" in members else "interleaved"
    runs = ["gate", "up"] if fused == "gate_up" else [fused]
    inputs, down = members.all(fused, "down")
    cut = tuple(_turned(inputs, name, len(runs), "rows") for name in runs)
    binding.hold(f"{at}.w13_weight", inputs, transposed=True, cut=cut)
    binding.hold(f"{at}.w2_weight", down, transposed=True, cut=(_turned(down, "down", 1, "columns"),))
    if bias := members.get(f"{fused}_bias"):
        binding.hold(f"{at}.w13_bias", bias, cut=tuple(bias.run(name, bias.rows // len(runs)) for name in runs))
    if bias := members.get("down_bias"):
        binding.hold(f"{at}.w2_bias", bias, cut=(bias.run("down", bias.rows, "first rank"),))


def shared_expert(binding: Binding, members: Members) -> None:
    if "down" not in members:  # A width of 0 leaves only its gate, which the routed experts' module then holds.
        gate = members["output_gate"]
        binding.hold(f"{module_of(gate, 2)}.experts.shared_expert_gate.weight", gate)
        return
    at = f"{_mixture(members)}.experts._shared_experts._layer"  # Of its two names, vLLM saves the first in order.
    inputs = ("gate", "up") if "gate" in members else ("up",)
    fuse(binding, f"{at}.{'_'.join(inputs)}_proj", members, *inputs)
    fuse(binding, f"{at}.down_proj", members, "down")
    if "output_gate" in members:
        fuse(binding, f"{at}.expert_gate", members, "output_gate")


def add_unused_input_scales(binding: Binding) -> None:
    """vLLM registers these for weight-only NVFP4 experts too, and never fills or reads them."""
    quantization = read_quantization(binding.config.config)
    for stored in binding.tensors() if quantization and not quantization.nvfp4_inputs else ():
        if stored.parts[0].experts and holds(binding, stored, "weight_global_scale"):
            name = component_name(stored, "input_global_scale")
            unused = Buffer(name, stored.scalars_shape, None, beside=stored.parts[0], stages=stored.stages)
            binding.buffers.append(unused)


def _mixture(members: Members) -> str:
    """The module that holds the routed experts of the same block."""
    return members.within or next(module_of(w, 4) for w in members.block.own if w.role == "experts.gate")


def _turned(weight: Weight, name: str, runs: int, split: Split) -> Weight:
    return Weight(f"{weight.name}.{name}", (weight.columns // runs, weight.rows), split, experts=weight.experts)
