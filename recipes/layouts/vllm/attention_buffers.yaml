# What vLLM registers on each attention layer, and so demands of a folder. A scale of -1 means unset.
format: 2
rules:
  - {each: {name: [_q_scale, _k_scale, _v_scale, _prob_scale]}, to: "attn.{name}", fill: 1, dtype: float32}
  - when: quantization == "fp8"
    rules:
      - {each: {name: [q_scale, k_scale, v_scale, prob_scale]}, to: "attn.{name}", fill: -1}
  - when: quantization == "compressed-tensors"
    rules:
      - {to: attn.q_scale, fill: -1, shape: [1], dtype: float32}
      - {each: {kind: [k, v]}, to: "attn.{kind}_scale", fill: 1, shape: [1], dtype: float32}
      - {each: {kind: [q, k, v]}, to: "attn.{kind}_zero_point", fill: 0, shape: [1]}
