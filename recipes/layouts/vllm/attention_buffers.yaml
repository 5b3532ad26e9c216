# What vLLM registers on each attention layer, and so demands of a folder. A scale of -1 means unset.
format: 2
switches: {with_attention_scales: true} # False where the model's code gives this layer no quantisation settings.
quantized: {drop_settings: [sparsity_config]}
let:
  scales_of: quantization if with_attention_scales else ""
  with_cache_scales: quantization != "" and get(quantization_config, "kv_cache_scheme", null) != null
rules:
  - {each: {name: [_q_scale, _k_scale, _v_scale, _prob_scale]}, to: "attn.{name}", fill: 1, dtype: float32}
  - require: with_attention_scales or not with_cache_scales
    why: vLLM has no place for this model's key-value cache scales; use --dequantize
  - when: scales_of == "fp8"
    rules:
      - {each: {name: [q_scale, prob_scale]}, to: "attn.{name}", fill: -1}
      - {each: {kind: [k, v]}, when: not with_cache_scales, to: "attn.{kind}_scale", fill: -1}
      - each: {kind: [k, v]}
        when: with_cache_scales
        forms:
          scalar: [{from: "{kind}_scale", shape: [], ops: [cast: float32], to: "attn.{kind}_scale"}]
          one: [{from: "{kind}_scale", shape: [1], ops: [cast: float32, rearrange: 1 ->], to: "attn.{kind}_scale"}]
  - when: scales_of == "compressed-tensors"
    rules:
      - {to: attn.q_scale, fill: -1, shape: [1], dtype: float32}
      - {each: {kind: [q, k, v]}, to: "attn.{kind}_zero_point", fill: 0, shape: [1]}
      - {each: {kind: [k, v]}, when: not with_cache_scales, to: "attn.{kind}_scale", fill: 1, shape: [1], dtype: float32}
      - each: {kind: [k, v]}
        when: with_cache_scales
        forms:
          one: [{from: "{kind}_scale", shape: [1], ops: [cast: float32], to: "attn.{kind}_scale"}]
          scalar: [{from: "{kind}_scale", shape: [], ops: [cast: float32, rearrange: -> 1], to: "attn.{kind}_scale"}]
  - when: quantization != scales_of
    drop: [attn.q_scale, attn.k_scale, attn.v_scale, attn.prob_scale, attn.*_zero_point]
    side: to
    why: our first release wrote these constants, which vLLM does not register here
