# Without experts, mlx-lm holds the shared MLP as an ordinary one.
format: 2
held:
  shared_mlp: "{'shared_mlp' if E > 0 else 'mlp'}"
  output_linear: "{'output_linear' if E > 0 else 'down_proj'}"
let:
  needed:
    [layer_types, position_embedding_type, shared_intermediate_size, mamba_n_heads, mamba_d_head, mamba_d_state,
     mamba_d_conv, mamba_n_groups, mamba_conv_bias]
  parts_gate_and_up: E == 0
  reads_rope_parameters: true
rules:
  - require: len([kind for kind in layer_types if kind not in ["mamba", "attention"]]) == 0
    why: mlx-lm needs layer_types spelt as mamba and attention
  - require: get(config, "position_embedding_type", "") in ["rope", "nope"]
    why: mlx-lm needs position_embedding_type spelt as rope or nope
  - require: shared_intermediate_size > 0 if E > 0 else shared_intermediate_size == intermediate_size
    why: mlx-lm needs a shared MLP, which without experts is as wide as intermediate_size
  - when: '"time_step_limit" not in text'
    warn: mlx-lm limits Mamba's time steps to 0.001..100 unless time_step_limit is set, so its logits may differ
