# This version registers none on a layer without quantisation settings, which is all that this layout holds.
format: 2
switches: {with_attention_scales: true}
rules:
  - require: not with_attention_scales or quantization == ""
    why: the scales that vLLM 0.8.5 registers on quantised attention have not been checked
