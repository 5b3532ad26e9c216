# What vLLM registers on each attention layer, and so demands of a folder. A scale of -1 means unset.
format: 1
rules:
  - each: {kind: [q, k, v, prob]}
    rules:
      - {to: "attn._{kind}_scale", fill: 1, dtype: float32}
      - {when: quantization == "fp8", to: "attn.{kind}_scale", fill: -1}
  - when: quantization == "compressed-tensors"
    each: {kind: [q, k, v]}
    rules:
      - {to: "attn.{kind}_scale", fill: -1 if kind == "q" else 1, shape: [1], dtype: float32}
      - {to: "attn.{kind}_zero_point", fill: 0, shape: [1]}
