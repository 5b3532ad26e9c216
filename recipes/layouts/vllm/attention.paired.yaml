# Attention whose RoPE turns neighbouring rows. vLLM turns row j with row j + P/2, so it moves the rows of q and k.
format: 2
quantized: {reorder_rows: true}
let: {half: P // 2, pair: 2}
rules:
  - require: not with_qkv_bias and not with_output_bias
    why: vLLM's attention for this model has no biases
  - from:
      q_proj.weight: {shape: [Q * P, H], ops: [rearrange: (Q half pair) H -> (Q pair half) H]}
      k_proj.weight: {shape: [G * P, H], ops: [rearrange: (G half pair) H -> (G pair half) H]}
      v_proj.weight: [G * P, H]
    concat: 0
    to: qkv_proj.weight
    shard: {axis: 0, parts: [{units: Q}, {units: G, replicate: true}, {units: G, replicate: true}]}
  - block: attention_output
