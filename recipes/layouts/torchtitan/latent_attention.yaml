format: 2
name: attention
defaults: {rope_interleave: true}
let: {query_rows: Q * (qk_nope_head_dim + qk_rope_head_dim)}
rules:
  - {require: not with_latent_bias, why: this layout has no biases}
  - {require: rope_interleave, why: torchtitan's latent attention turns adjacent rows together}
  - when: q_lora_rank > 0
    rules:
      - {from: wq_a.weight, shape: [q_lora_rank, H], to: q_a_proj.weight}
      - {from: q_norm.weight, shape: [q_lora_rank], to: q_a_layernorm.weight}
      - {from: wq_b.weight, shape: [query_rows, q_lora_rank], to: q_b_proj.weight}
  - {when: q_lora_rank == 0, from: wq.weight, shape: [query_rows, H], to: q_proj.weight}
  - {from: wkv_a.weight, shape: [kv_lora_rank + qk_rope_head_dim, H], to: kv_a_proj_with_mqa.weight}
  - {from: kv_norm.weight, shape: [kv_lora_rank], to: kv_a_layernorm.weight}
  - {from: "{latent_up}.weight", shape: [Q * (qk_nope_head_dim + v_head_dim), kv_lora_rank], to: kv_b_proj.weight}
  - {from: wo.weight, shape: [H, Q * v_head_dim], to: o_proj.weight}
