format: 2
extends: parts/decoder
architectures: [PhiForCausalLM]
defaults:
  vocab_size: 51200
  hidden_size: 2048
  intermediate_size: 8192
  num_hidden_layers: 24
  num_attention_heads: 32
  qk_layernorm: false
let: {I: intermediate_size, with_norm_bias: true, with_qkv_bias: true, with_output_bias: true, with_mlp_bias: true}
published: {model.norm: model.final_layernorm, o_proj: dense, up_proj: fc1, down_proj: fc2}
rules:
  - {block: head_bias, under: lm_head}
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm} # The MLP reads it too.
      - {block: attention, under: self_attn}
      - {block: norm.queries, when: qk_layernorm, let: {H: hidden_size // Q}, under: self_attn.q_layernorm}
      - {block: norm.keys, when: qk_layernorm, let: {H: hidden_size // Q}, under: self_attn.k_layernorm}
      - {block: plain_mlp, under: mlp}
