# For most models mlx-lm reads rope_theta and rope_scaling, and not transformers 5's rope_parameters.
format: 2
let:
  scaling: get(config, "rope_scaling", null)
  kind: get(scaling, "rope_type", "default")
  parameters: get(text, "rope_parameters", null)
  factor: get(scaling, "factor", 1)
  mscale: get(scaling, "mscale", 0)
  mscale_all_dim: get(scaling, "mscale_all_dim", 0)
rules:
  - require: '"rope_parameters" not in config'
    why: the config has both rope_scaling and rope_parameters, and they differ. Put all that is meant under one of them
  - when: not reads_rope_parameters or parameters == null
    rules:
      - {when: rope_theta != assumed_base, state: {rope_theta: rope_theta}}
      - when: scales_rope and kind != "default"
        state: {rope_scaling: 'get(parameters, "full_attention", parameters)'}
      - {when: assumed_share != 0 and rotary_share != assumed_share, state: {partial_rotary_factor: rotary_share}}
  - when: not scales_rope and kind not in ["default", "mrope"]
    warn: mlx-lm ignores this model's {kind} RoPE scaling, so its logits differ
  - require: not scales_rope or kind in rope_kinds
    why: mlx-lm has no {kind} RoPE scaling for this model
  - when: scales_rope and kind == "longrope"
    warn: mlx-lm uses long_factor on every input, where transformers uses it on long inputs only, so its logits differ
  - when: scales_rope and kind == "yarn"
    rules:
      - {require: '"factor" in scaling', why: mlx-lm needs YaRN's factor written out}
      - when: '"original_max_position_embeddings" not in scaling and get(config, "max_position_embeddings", 0) != 4096'
        warn: mlx-lm takes YaRN's original_max_position_embeddings to be 4096, so its logits differ
      - let: {usual: 1 + ln(factor) / 10}
        when: not 0.99999 < get(scaling, "attention_factor", usual) / usual < 1.00001
        warn: mlx-lm ignores YaRN's attention_factor, so its logits differ
      - when: (mscale == 0 and mscale_all_dim != 0) or (mscale not in [0, 1] and mscale_all_dim == 0)
        warn: mlx-lm applies YaRN's mscale or mscale_all_dim without the other, so its logits differ
      - when: not get(scaling, "truncate", true)
        warn: "mlx-lm rounds the ends of YaRN's ramp in spite of truncate: false, so its logits differ"
