format: 2
extends: parts/decoder
architectures: [GptOssForCausalLM]
defaults:
  vocab_size: 201088
  hidden_size: 2880
  intermediate_size: 2880
  num_hidden_layers: 36
  num_attention_heads: 64
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 8
  head_dim: hidden_size // num_attention_heads if "head_dim" in config else 64
  num_local_experts: 128
  attention_bias: true
let:
  E: get(config, "num_experts", num_local_experts)
  M: intermediate_size
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn, rules: [block: sinks]}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: linear.router, let: {inputs: H, outputs: E, with_bias: true}, under: mlp.router}
      - {block: experts, under: mlp, rules: [block: interleaved_experts]}
