# Q heads that are expanded from latents, by the config's `*_lora_rank` and `*_head_dim`. A q_lora_rank of 0 is none.
# Modules that vLLM also hands to `mla_attn` are saved under the name that sorts first.
format: 2
switches: {with_latent_bias: false}
let:
  query_rows: Q * (qk_nope_head_dim + qk_rope_head_dim)
  latent_rows: kv_lora_rank + qk_rope_head_dim
rules:
  - {require: not with_latent_bias, why: vLLM's latent attention has no biases}
  - when: q_lora_rank > 0
    rules:
      - from: {q_a_proj.weight: [q_lora_rank, H], kv_a_proj_with_mqa.weight: [latent_rows, H]}
        concat: 0
        to: fused_qkv_a_proj.weight
      - {from: q_a_layernorm.weight, shape: [q_lora_rank], to: mla_attn.q_a_layernorm.weight}
      - from: q_b_proj.weight
        shape: [query_rows, q_lora_rank]
        to: mla_attn.q_b_proj.weight
        shard: &by_heads {axis: 0, parts: [units: Q]}
  - when: q_lora_rank == 0
    rules:
      - {from: kv_a_proj_with_mqa.weight, shape: [latent_rows, H]}
      - {from: q_proj.weight, shape: [query_rows, H], to: mla_attn.q_proj.weight, shard: *by_heads}
  - {from: kv_a_layernorm.weight, shape: [kv_lora_rank]}
  - {from: kv_b_proj.weight, shape: [Q * (qk_nope_head_dim + v_head_dim), kv_lora_rank], shard: *by_heads}
  - {from: o_proj.weight, shape: [H, Q * v_head_dim], to: mla_attn.o_proj.weight, shard: 1}
  - block: attention_buffers
    let: {with_attention_scales: quantization != "fp8"} # That method passes over this kind of attention.
    held: {attn: mla_attn.mla_attn}
