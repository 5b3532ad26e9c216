"""A layout of one's own for a bundled family, on several ranks."""

from weightsmith.reference.plugin import Buffer


def split(binding):
    binding.engine = True
    binding.store("mlp.experts.w13", "mlp.experts.{e}.gate_proj.weight", "mlp.experts.{e}.up_proj.weight")
    binding.store("mlp.experts.w2", "mlp.experts.{e}.down_proj.weight")
    binding.buffers.append(Buffer("version", (), 3.0))
    binding.warnings.append(f"read on {binding.ranks} ranks")


def register(registry):
    registry.add_layout("Qwen3MoeForCausalLM", "split", split)
