format: 2
rules:
  - {require: not attention_bias, why: vLLM's attention for this model has no bias on its output}
  - require: get(config, "attn_output_gate", true)
    why: without attn_output_gate vLLM expects no gate in q_proj, where transformers always has one
  - each: {key: [qkv_bias, layer_scale]}
    require: not get(config, key, false)
    why: vLLM would want tensors for the key {key}, which transformers ignores in this model
  - when: E > 0 and shared_expert_intermediate_size == 0
    warn: with no shared expert, vLLM 0.35.0 scores its gate as one more expert, and fails or gives other logits
