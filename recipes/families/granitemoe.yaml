format: 2
extends: parts/granite-experts
architectures: [GraniteMoeForCausalLM]
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules: [{block: attention, under: self_attn}]
