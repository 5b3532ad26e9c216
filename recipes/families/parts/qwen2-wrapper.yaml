# What Qwen2-VL and Qwen2.5-VL share: Qwen2, and a tower that lacks only its MLPs. They set `tower_width`.
format: 2
extends: qwen2
defaults:
  vocab_size: 152064
  hidden_size: 8192
  intermediate_size: 29568
  num_hidden_layers: 80
  num_attention_heads: 64
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 8
  text_config: null
  vision_config: null
let:
  P: H // Q
  tie_word_embeddings: get(outer_config, "tie_word_embeddings", false) or get(text_config, "tie_word_embeddings", false)
  tower_depth: get(vision_config, "depth", 32)
spellings: {as_released: {}, in_memory: {model: model.language_model, visual: model.visual}}
rules:
  - block: tower
    under: visual
    let:
      H: tower_width
      Q: get(vision_config, "num_heads", 16)
      G: Q
      P: H // Q
      C: get(vision_config, "in_channels", 3)
      T: get(vision_config, "temporal_patch_size", 2)
      S: get(vision_config, "patch_size", 14)
      merged: H * get(vision_config, "spatial_merge_size", 2) ** 2
      with_norm_bias: with_tower_norm_bias
      with_output_bias: true
    rules:
      - {block: video_patches, under: patch_embed.proj}
      - block: tower_layer
        each: {t: range(tower_depth)}
        under: blocks.{t}
        rules:
          - {block: norm.attention, under: norm1}
          - {block: packed_attention, published: {qkv_proj: qkv, o_proj: proj}, under: attn}
          - {block: norm.mlp, under: norm2}
      - {block: norm.merger, under: merger.ln_q}
      - block: plain_mlp.merger
        let: {inputs: merged, I: merged, outputs: tower_outputs, with_mlp_bias: true}
        published: {up_proj: "0", down_proj: "2"}
        under: merger.mlp
