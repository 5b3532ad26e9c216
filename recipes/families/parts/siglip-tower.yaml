format: 2
defaults: {vision_config: null}
let: {tower_width: 'get(vision_config, "hidden_size", 768)'}
rules:
  - block: tower
    under: vision_tower.vision_model
    published: {o_proj: out_proj, up_proj: fc1, down_proj: fc2}
    let:
      H: tower_width
      I: get(vision_config, "intermediate_size", 3072)
      Q: get(vision_config, "num_attention_heads", 12)
      G: Q
      P: H // Q
      C: get(vision_config, "num_channels", 3)
      S: get(vision_config, "patch_size", 16)
      V: (get(vision_config, "image_size", 224) // S) ** 2
      with_patch_bias: true
      with_norm_bias: true
      with_qkv_bias: true
      with_output_bias: true
      with_mlp_bias: true
      with_head_norms: false
      norm_offset: 0
    rules:
      - {block: patches, under: embeddings.patch_embedding}
      - {block: positions, under: embeddings.position_embedding}
      - block: tower_layer
        each: {t: 'range(get(vision_config, "num_hidden_layers", 12))'}
        under: encoder.layers.{t}
        rules:
          - {block: norm.attention, under: layer_norm1}
          - {block: attention, under: self_attn}
          - {block: norm.mlp, under: layer_norm2}
          - {block: plain_mlp, under: mlp}
      - {block: norm, under: post_layernorm}
      - block: attention_pooling
        when: get(vision_config, "vision_use_head", true)
        under: head
        rules: [{block: norm, under: layernorm}, {block: plain_mlp, under: mlp}]
