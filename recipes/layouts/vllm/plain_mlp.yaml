# An MLP of width I with no gate. An `input_major` matrix is published transposed.
format: 2
switches: {inputs: H, outputs: H, with_mlp_bias: false, input_major: false}
rules:
  - when: not input_major
    rules:
      - {from: up_proj.weight, shape: [I, inputs], shard: 0}
      - {from: down_proj.weight, shape: [outputs, I], shard: 1}
  - when: input_major
    rules:
      - {from: up_proj.weight, shape: [inputs, I], ops: &transpose [rearrange: in out -> out in], shard: 0}
      - {from: down_proj.weight, shape: [I, outputs], ops: *transpose, shard: 1}
  - when: with_mlp_bias
    rules:
      - {from: up_proj.bias, shape: [I], shard: 0, init: [0, 0.2]}
      - {from: down_proj.bias, shape: [outputs], init: [0, 0.2]}
