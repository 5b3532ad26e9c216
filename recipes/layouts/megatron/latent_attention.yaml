format: 2
name: self_attention
defaults: {rope_interleave: true}
let: {query_rows: Q * (qk_nope_head_dim + qk_rope_head_dim)}
rules:
  - {require: not with_latent_bias, why: Megatron's latent projections have no biases}
  - {require: rope_interleave, why: Megatron's latent attention turns adjacent rows together}
  - when: q_lora_rank > 0
    rules:
      - {from: linear_q_down_proj.weight, shape: [q_lora_rank, H], to: q_a_proj.weight}
      - {from: linear_q_up_proj.weight, shape: [query_rows, q_lora_rank], to: q_b_proj.weight}
      - under: {from: "", to: q_a_layernorm}
        let: {width: q_lora_rank, fused_key: '"linear_q_up_proj.layer_norm_weight"', own_key: '"q_layernorm.weight"'}
        rules: [block: fusable_gain]
  - {when: q_lora_rank == 0, from: linear_q_proj.weight, shape: [query_rows, H], to: q_proj.weight}
  - {from: linear_kv_down_proj.weight, shape: [kv_lora_rank + qk_rope_head_dim, H], to: kv_a_proj_with_mqa.weight}
  - {from: linear_kv_up_proj.weight, shape: [Q * (qk_nope_head_dim + v_head_dim), kv_lora_rank], to: kv_b_proj.weight}
  - under: {from: "", to: kv_a_layernorm}
    let: {width: kv_lora_rank, fused_key: '"linear_kv_up_proj.layer_norm_weight"', own_key: '"kv_layernorm.weight"'}
    rules: [block: fusable_gain]
  - {from: linear_proj.weight, shape: [H, Q * v_head_dim], to: o_proj.weight}
