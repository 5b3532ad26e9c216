# No tensor: the keys that every architecture has.
format: 2
switches:
  heads: Q
  key_heads: G
  mlp_width: intermediate_size
  value_size: P
  with_head_size: false # Whether to state it even where it is H / Q and the config does not.
  with_vocabulary_size: false
config_from_file:
  num_hidden_layers: file_layers
  vocab_size: file_shapes["token_embd.weight"][0]
  tie_word_embeddings: '"output.weight" not in file_shapes'
  bos_token_id: get(file_keys, "tokenizer.ggml.bos_token_id", null)
  eos_token_id: get(file_keys, "tokenizer.ggml.eos_token_id", null)
  pad_token_id: get(file_keys, "tokenizer.ggml.padding_token_id", null)
rules:
  - metadata:
      general.architecture: {string: architecture}
      general.type: {string: '"model"'}
      general.quantization_version: {u32: 2}
      block_count: {u32: L + file_drafts}
      nextn_predict_layers: {ignore: true}
      context_length: {u32: max_position_embeddings}
      embedding_length: {u32: H}
      feed_forward_length: {u32: mlp_width}
      attention.layer_norm_rms_epsilon: {f32: rms_norm_eps}
      vocab_size: {u32: vocab_size if with_vocabulary_size else null, ignore: true}
  - when: heads != null
    metadata: {attention.head_count: {u32: heads}}
  - when: key_heads != null
    metadata: {attention.head_count_kv: {u32: key_heads, absent: Q}}
  - when: backwards or with_head_size or get(config, "head_dim", null) != null or Q * P != H
    metadata:
      attention.key_length: {u32: key_size, absent: H // Q}
      attention.value_length: {u32: value_size, absent: H // Q}
