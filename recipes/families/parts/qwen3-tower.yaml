# The tower of Qwen3-VL and Qwen3.5, and the wrapper's names.
format: 2
defaults: {vision_config: null}
let:
  tie_word_embeddings: get(outer_config, "tie_word_embeddings", false)
  deep_mergers: len(get(vision_config, "deepstack_visual_indexes", [8, 16, 24]))
published: {model: model.language_model, visual: model.visual}
spellings: {}
rules:
  - block: tower
    under: visual
    published: {qkv_proj: qkv, o_proj: proj, up_proj: linear_fc1, down_proj: linear_fc2}
    let:
      H: get(vision_config, "hidden_size", 1152)
      I: get(vision_config, "intermediate_size", 4304)
      Q: get(vision_config, "num_heads", 16)
      G: Q
      P: H // Q
      C: get(vision_config, "in_channels", 3)
      T: get(vision_config, "temporal_patch_size", 2)
      S: get(vision_config, "patch_size", 16)
      V: get(vision_config, "num_position_embeddings", 2304)
      merged: H * get(vision_config, "spatial_merge_size", 2) ** 2
      with_patch_bias: true
      with_norm_bias: true
      with_qkv_bias: true
      with_output_bias: true
      with_mlp_bias: true
      norm_offset: 0
    rules:
      - {block: video_patches, under: patch_embed.proj}
      - {block: positions, under: pos_embed}
      - block: tower_layer
        each: {t: 'range(get(vision_config, "depth", 27))'}
        under: blocks.{t}
        rules:
          - {block: norm.attention, under: norm1}
          - {block: packed_attention, under: attn}
          - {block: norm.mlp, under: norm2}
          - {block: plain_mlp, under: mlp}
      - {block: norm.merger, under: merger.norm}
      - block: plain_mlp.merger
        let: &merger {inputs: merged, I: merged, outputs: 'get(vision_config, "out_hidden_size", 3584)'}
        under: merger
      - each: {k: range(deep_mergers)}
        under: deepstack_merger_list.{k}
        rules: [{block: norm.merger, let: {H: merged}, under: norm}, {block: plain_mlp.merger, let: *merger}]
