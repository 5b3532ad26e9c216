# Layers that normalise each block's output, and not its input.
format: 2
extends: parts/decoder
let: {I: intermediate_size}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: attention, under: self_attn}
      - {block: norm.after_attention, under: post_attention_layernorm}
      - {block: mlp, under: mlp}
      - {block: norm.after_mlp, under: post_feedforward_layernorm}
