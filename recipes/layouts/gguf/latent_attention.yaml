# Q heads that are expanded from latents. llama.cpp attends in the latent space, so it takes each head's keys transposed.
format: 2
name: ""
switches: {with_latent_bias: false}
let: {query_rows: Q * (qk_nope_head_dim + qk_rope_head_dim)}
rules:
  - {require: not with_latent_bias, why: llama.cpp's latent attention has no biases}
  - when: q_lora_rank > 0
    rules:
      - {from: q_a_proj.weight, shape: [q_lora_rank, H], to: attn_q_a.weight}
      - {from: q_a_layernorm.weight, shape: [q_lora_rank], ops: [cast: float32], to: attn_q_a_norm.weight}
      - {from: q_b_proj.weight, shape: [query_rows, q_lora_rank], to: attn_q_b.weight}
  - {when: q_lora_rank == 0, from: q_proj.weight, shape: [query_rows, H], to: attn_q.weight}
  - {from: kv_a_proj_with_mqa.weight, shape: [kv_lora_rank + qk_rope_head_dim, H], to: attn_kv_a_mqa.weight}
  - {from: kv_a_layernorm.weight, shape: [kv_lora_rank], ops: [cast: float32], to: attn_kv_a_norm.weight}
  - from: kv_b_proj.weight
    shape: [Q * (qk_nope_head_dim + v_head_dim), kv_lora_rank]
    ops: [rearrange: (Q row) latent -> Q row latent]
    split: 1
    to:
      attn_k_b.weight: {size: qk_nope_head_dim, ops: [rearrange: Q row latent -> Q latent row]}
      attn_v_b.weight: v_head_dim
  - {from: o_proj.weight, shape: [H, Q * v_head_dim], to: attn_output.weight}
