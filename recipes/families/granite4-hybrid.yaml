format: 2
extends: parts/granite-experts
architectures: [GraniteMoeHybridForCausalLM]
defaults:
  shared_intermediate_size: 1024
  layer_types: get(config, "layers_block_type", ["mamba" for i in range(num_hidden_layers)])
  mamba_n_heads: 128
  mamba_n_groups: 1
  mamba_d_state: 256
  mamba_d_conv: 4
  mamba_expand: 2
  mamba_conv_bias: true
  mamba_proj_bias: false
let:
  n: mamba_n_heads
  W: mamba_expand * H
  g: mamba_n_groups
  N: mamba_d_state
  K: mamba_d_conv
  with_conv_bias: mamba_conv_bias
  with_projection_bias: mamba_proj_bias
rules:
  - block: layer
    each: {i: range(L)}
    let: {recurrent: 'layer_types[i] in ["mamba", "linear_attention"]'}
    under: model.layers.{i}
    rules:
      - {block: mamba2, when: recurrent, under: mamba}
      - {block: attention, when: not recurrent, under: self_attn}
      - block: fused_mlp
        when: shared_intermediate_size > 0
        let: {I: shared_intermediate_size}
        published: {gate_up_proj: input_linear, down_proj: output_linear}
        under: shared_mlp
