format: 2
extends: parts/qwen2-wrapper
architectures: [Qwen2_5_VLForConditionalGeneration]
let:
  tower_width: get(vision_config, "hidden_size", 3584)
  tower_outputs: get(vision_config, "out_hidden_size", 3584)
  with_tower_norm_bias: false
rules:
  - block: tower
    let: {H: tower_width, I: 'get(vision_config, "intermediate_size", 3420)', with_mlp_bias: true}
    under: visual
    rules:
      - block: tower_layer
        each: {t: range(tower_depth)}
        under: blocks.{t}
        rules: [{block: mlp, under: mlp}]
