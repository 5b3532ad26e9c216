# A gated MLP of width I that is published with gate over up.
format: 2
switches:
  with_mlp_bias: false
  gate_up_is_cut_plainly: false # vLLM then gathers the ranks' results before it parts them.
rules:
  - when: not gate_up_is_cut_plainly
    from: gate_up_proj.weight
    shape: [2 * I, H]
    shard: &by_parts {axis: 0, parts: [size: I, size: I]}
  - {when: gate_up_is_cut_plainly, from: gate_up_proj.weight, shape: [2 * I, H], shard: 0}
  - {from: down_proj.weight, shape: [H, I], shard: 1}
  - when: with_mlp_bias
    rules:
      - {from: gate_up_proj.bias, shape: [2 * I], shard: *by_parts, init: [0, 0.2]}
      - {from: down_proj.bias, shape: [H], init: [0, 0.2]}
