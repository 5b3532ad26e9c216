# A gated MLP of width I. vLLM holds gate over up in one tensor.
format: 2
switches: {with_mlp_bias: false}
rules:
  - from: {gate_proj.weight: [I, H], up_proj.weight: [I, H]}
    concat: 0
    to: gate_up_proj.weight
    shard: 0
  - {from: down_proj.weight, shape: [H, I], shard: 1}
  - when: with_mlp_bias
    rules:
      - {from: {gate_proj.bias: [I], up_proj.bias: [I]}, concat: 0, to: gate_up_proj.bias, shard: 0, init: [0, 0.2]}
      - {from: down_proj.bias, shape: [H], init: [0, 0.2]}
