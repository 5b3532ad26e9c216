format: 2
defaults: {vision_config: null}
let:
  tower_width: get(vision_config, "hidden_size", 1024)
  tower_depth: get(vision_config, "num_hidden_layers", 24)
rules:
  - block: tower
    under: vision_tower
    let:
      H: tower_width
      I: get(vision_config, "intermediate_size", 4096)
      Q: get(vision_config, "num_attention_heads", 16)
      G: Q
      P: H // Q
      C: get(vision_config, "num_channels", 3)
      S: get(vision_config, "patch_size", 16) if vision_config != null else 14
    rules:
      - {block: patches, under: patch_conv}
      - {block: norm, under: ln_pre}
      - block: tower_layer
        each: {t: range(tower_depth)}
        under: transformer.layers.{t}
        rules:
          - {block: norm.attention, under: attention_norm}
          - {block: attention, under: attention}
          - {block: norm.mlp, under: ffn_norm}
          - {block: mlp, under: feed_forward}
