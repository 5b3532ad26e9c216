format: 2
extends: parts/decoder
architectures: [Llama4ForCausalLM]
defaults:
  vocab_size: 202048
  hidden_size: 5120
  intermediate_size: 8192
  intermediate_size_mlp: 16384
  num_hidden_layers: 48
  num_attention_heads: 40
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 8
  head_dim: hidden_size // num_attention_heads if "head_dim" in config else 128
  num_local_experts: 16
  interleave_moe_layer_step: 1
  moe_layers: range(interleave_moe_layer_step - 1, num_hidden_layers, interleave_moe_layer_step)
  attention_bias: false
let:
  E: num_local_experts
  M: intermediate_size
  expert_layers: moe_layers
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  mixture: '"feed_forward"'
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention.paired, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: mlp, when: i not in expert_layers, let: {I: intermediate_size_mlp}, under: feed_forward}
      - when: i in expert_layers
        rules:
          - {block: linear.router, let: {inputs: H, outputs: E}, under: feed_forward.router}
          - {block: shared_expert, let: {I: M}, under: feed_forward.shared_expert}
          - block: experts
            under: feed_forward
            rules: [forms: {packed: [block: transposed_experts], per_expert: [block: separate_experts]}]
