format: 2
extends: parts/qwen2-wrapper
architectures: [Qwen2VLForConditionalGeneration]
let:
  tower_width: get(vision_config, "embed_dim", 1280)
  tower_outputs: get(vision_config, "hidden_size", 3584)
  with_tower_norm_bias: true
rules:
  - block: tower
    let: {H: tower_width, I: 'int(H * get(vision_config, "mlp_ratio", 4))', with_mlp_bias: true}
    under: visual
    rules:
      - block: tower_layer
        each: {t: range(tower_depth)}
        under: blocks.{t}
        rules: [{block: plain_mlp, published: {up_proj: fc1, down_proj: fc2}, under: mlp}]
