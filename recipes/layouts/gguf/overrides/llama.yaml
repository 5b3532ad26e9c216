format: 2
defaults: {max_position_embeddings: 2048}
let:
  architecture: '"llama"'
  turns_neighbours: true
  reads_output_bias: true
  with_head_size: true
  with_vocabulary_size: true
  with_rotated_size: true
  scaling_types: [default, linear, yarn, llama3]
config_from_file:
  model_type: '"llama"'
  attention_bias: '"blk.0.attn_output.bias" in file_shapes'
  mlp_bias: '"blk.0.ffn_up.bias" in file_shapes'
