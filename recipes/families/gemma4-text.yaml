format: 2
extends: parts/decoder
architectures: [Gemma4ForCausalLM]
defaults:
  vocab_size: 262144
  vocab_size_per_layer_input: 262144
  hidden_size: 2304
  hidden_size_per_layer_input: 0 if "hidden_size_per_layer_input" in config else 256
  intermediate_size: 9216
  num_hidden_layers: 30
  num_attention_heads: 8
  num_key_value_heads: 4
  head_dim: 256
  layer_types: '["sliding_attention" if (i + 1) % 6 else "full_attention" for i in range(num_hidden_layers)]'
  per_layer_config: null
  global_head_dim: 512
  num_global_key_value_heads: num_key_value_heads
  num_kv_shared_layers: 0
  attention_bias: false
  attention_k_eq_v: false
  use_double_wide_mlp: false
  enable_moe_block: false
  tie_word_embeddings: true
let:
  D: hidden_size_per_layer_input
  E: num_experts if enable_moe_block else 0
  M: moe_intermediate_size
  first_sharing: L - num_kv_shared_layers # From this layer on, keys and values are an earlier layer's.
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  with_head_norms: true
rules:
  - {require: first_sharing > 0, why: some layer must compute the keys and values that the others share}
  - when: D > 0
    under: model
    rules:
      - {block: embedding.per_layer, let: {V: vocab_size_per_layer_input, H: L * D}, under: embed_tokens_per_layer}
      - {block: linear.per_layer, let: {inputs: H, outputs: L * D}, under: per_layer_model_projection}
      - {block: norm.per_layer, let: {H: D}, under: per_layer_projection_norm}
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    let:
      full: layer_types[i] == "full_attention" or i == L - 1
      by_layer: '"per_layer_config" in config' # Its keys are numbers as text, some with leading zeros.
      own_keys: "[key for key in per_layer_config or [] if integers(key) == [i]]"
      own: per_layer_config[own_keys[0]] if len(own_keys) > 0 else null
      keys_are_values: attention_k_eq_v and full
      P: global_head_dim if full and not by_layer else get(own, "head_dim", head_dim)
      G: >-
        num_global_key_value_heads if keys_are_values and not by_layer
        else get(own, "num_key_value_heads", num_key_value_heads)
      I: intermediate_size * (2 if use_double_wide_mlp and i >= first_sharing else 1)
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, when: i < first_sharing and not keys_are_values, under: self_attn}
      - {block: attention_without_values, when: i < first_sharing and keys_are_values, under: self_attn}
      - {block: attention_without_keys, when: i >= first_sharing, under: self_attn}
      - {block: norm.after_attention, under: post_attention_layernorm}
      - {block: norm.mlp, under: pre_feedforward_layernorm}
      - {block: mlp, under: mlp}
      - {block: norm.after_mlp, under: post_feedforward_layernorm}
      - when: enable_moe_block
        rules:
          - {block: norm.after_dense, under: post_feedforward_layernorm_1}
          - {block: norm.experts, under: pre_feedforward_layernorm_2}
          - {block: scaled_router, under: router}
          - {block: experts, rules: [forms: {packed: [block: fused_experts], per_expert: [block: separate_experts]}]}
          - {block: norm.after_experts, under: post_feedforward_layernorm_2}
      - when: D > 0
        rules:
          - {block: linear.input_gate, let: {inputs: H, outputs: D}, under: per_layer_input_gate}
          - {block: linear.input_projection, let: {inputs: D, outputs: H}, under: per_layer_projection}
          - {block: norm.after_input, under: post_per_layer_input_norm}
      - block: layer_scalar
