format: 2
switches: {with_qkv_bias: false}
rules:
  - {block: linear, let: {inputs: H, outputs: (Q + 2 * G) * P, with_bias: with_qkv_bias}, under: qkv_proj}
  - block: attention_output
