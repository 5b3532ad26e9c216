# Where mlx-lm attends in the latent space, it takes each head's keys transposed and apart from its values.
format: 2
switches: {with_latent_bias: false, attends_in_latents: false}
let:
  query_rows: Q * (qk_nope_head_dim + qk_rope_head_dim)
  key_value_rows: Q * (qk_nope_head_dim + v_head_dim)
rules:
  - when: q_lora_rank > 0
    rules:
      - {block: linear, let: {inputs: H, outputs: q_lora_rank, with_bias: with_latent_bias}, under: q_a_proj}
      - {from: q_a_layernorm.weight, shape: [q_lora_rank]}
      - {block: linear, let: {inputs: q_lora_rank, outputs: query_rows}, under: q_b_proj}
  - {block: linear, when: q_lora_rank == 0, let: {inputs: H, outputs: query_rows}, under: q_proj}
  - block: linear
    let: {inputs: H, outputs: kv_lora_rank + qk_rope_head_dim, with_bias: with_latent_bias}
    under: kv_a_proj_with_mqa
  - {from: kv_a_layernorm.weight, shape: [kv_lora_rank]}
  - {when: not attends_in_latents, from: kv_b_proj.weight, shape: [key_value_rows, kv_lora_rank], affine: true}
  - when: attends_in_latents
    from: kv_b_proj.weight
    shape: [key_value_rows, kv_lora_rank]
    ops: [rearrange: (Q row) latent -> Q row latent]
    split: 1
    to:
      embed_q.weight: {size: qk_nope_head_dim, ops: [rearrange: Q row latent -> Q latent row]}
      unembed_out.weight: v_head_dim
    affine: true
  - {block: linear, let: {inputs: Q * v_head_dim, outputs: H, with_bias: with_latent_bias}, under: o_proj}
