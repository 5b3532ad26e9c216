"""Where GPT-2's weights are in the `linear` layout. transformers has the equations."""

RENAMED = {"attn.c_proj": "attn.o_proj", "mlp.c_fc": "mlp.up_proj", "mlp.c_proj": "mlp.down_proj"}


def linear(binding):
    for kind in ("weight", "bias"):
        binding.split(f"c_attn.{kind}", f"q_proj.{kind}", f"k_proj.{kind}", f"v_proj.{kind}")
        for theirs, ours in RENAMED.items():
            binding.store(f"{ours}.{kind}", f"{theirs}.{kind}")
    binding.move("transformer.", "")
    binding.tie("transformer.wte.weight", "lm_head.weight")


def register(registry):
    registry.add_layout("GPT2LMHeadModel", "linear", linear)
