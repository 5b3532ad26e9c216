format: 2
name: attention
let: {half: P // 2, pair: 2}
rules:
  - {require: not with_qkv_bias and not with_output_bias, why: torchtitan's Llama has no biases}
  # torchtitan rotates adjacent rows of a head; transformers rotates row j with row j + P/2.
  - from: wq.weight
    shape: [Q * P, H]
    ops: [rearrange: (Q half pair) H -> (Q pair half) H]
    to: q_proj.weight
  - from: wk.weight
    shape: [G * P, H]
    ops: [rearrange: (G half pair) H -> (G pair half) H]
    to: k_proj.weight
  - {from: wv.weight, shape: [G * P, H], to: v_proj.weight}
  - {from: wo.weight, shape: [H, Q * P], to: o_proj.weight}
