format: 2
switches: {with_qkv_bias: false, with_output_bias: false}
rules:
  - require: attention_biases == null or with_qkv_bias == attention_biases
    why: mlx-lm's attention for this model {'always' if attention_biases else 'never'} has biases
  - {require: reads_head_dim or Q * P == H, why: mlx-lm takes this model's head_dim to be the width over the heads}
  - {block: linear, let: {inputs: Q * P, outputs: H, with_bias: with_output_bias, bits: output_bits}, under: o_proj}
