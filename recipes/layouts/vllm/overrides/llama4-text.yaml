format: 2
let: {ranks_may_outnumber_experts: true, every_stage_needs_experts: false}
rules:
  - require: >-
      [i for i in range(L) if i in expert_layers]
      == [i for i in range(L) if interleave_moe_layer_step > 0 and (i + 1) % interleave_moe_layer_step == 0]
    why: vLLM places the experts by interleave_moe_layer_step, and moe_layers places them otherwise
  - when: get(config, "attn_temperature_tuning", true)
    warn: >-
      vLLM ignores the config's attn_temperature_tuning, and applies it only with a --max-model-len past 32768 or
      where the generation config asks; without it, logits differ after {get(config, "floor_scale", 8192) - 1} tokens
