format: 2
let: {architecture: '"qwen35"', usual_sections: [11, 11, 10]}
config_from_file:
  model_type: '"qwen3_5_text"'
  num_nextn_predict_layers: null
  mtp_num_hidden_layers: file_drafts
  rope_scaling.rope_type: '"default" if file_scaling == "none" else file_scaling'
  rope_scaling.mrope_section: first(get(file_keys, "rope.dimension_sections", null), 3)
  rope_scaling.mrope_interleaved: true
rules: [block: rope_sections]
