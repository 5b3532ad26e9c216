format: 2
extends: parts/mixtral-layers
architectures: [MiniMaxM2ForCausalLM]
defaults:
  vocab_size: 200064
  hidden_size: 3072
  intermediate_size: 1536
  num_hidden_layers: 62
  num_attention_heads: 48
  num_key_value_heads: 8
  head_dim: 128
  num_local_experts: 256
let: {router_bias: '"e_score_correction_bias"', router_bias_dtype: '"float32"'}
reverse_config: {num_mtp_modules: 0}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules: [{block: norms_across_heads, under: self_attn}]
  - {drop: "model.layers.{i}.**", where: i >= L, why: no engine runs MiniMax-M2's draft layers}
