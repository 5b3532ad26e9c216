format: 2
defaults: {max_position_embeddings: 32768, use_sliding_window: false, max_window_layers: 28}
let:
  architecture: '"qwen2"'
  turns_neighbours: false
  reads_output_bias: false
  with_head_size: false
  with_vocabulary_size: false
  with_rotated_size: false
  scaling_types: [default, linear, yarn]
  has_any_head_size: false
  slides: '"sliding_attention" in config["layer_types"] if get(config, "layer_types", null) else max_window_layers < L'
  window: >-
    null if not (use_sliding_window and slides) else config["sliding_window"] if "sliding_window" in config else 4096
config_from_file: {model_type: '"qwen2"', attention_bias: null, mlp_bias: null}
rules:
  - {require: has_any_head_size or Q * P == H, why: llama.cpp needs heads of hidden_size / num_attention_heads here}
  - {when: backwards, metadata: {rope.dimension_sections: {ignore: true}, n_deepstack_layers: {ignore: true}}}
