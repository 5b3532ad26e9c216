format: 2
let: {ends_on_every_stage: true}
rules:
  - each: {key: [scale_attn_by_inverse_layer_idx, reorder_and_upcast_attn]}
    require: not get(config, key, false)
    why: vLLM refuses GPT-2 with {key}
  - when: not get(config, "scale_attn_weights", true)
    warn: vLLM scales the attention scores whatever scale_attn_weights says, so its logits differ
