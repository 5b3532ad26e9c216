format: 2
extends: parts/delta-net-layers
architectures: [Qwen3_5ForCausalLM]
defaults:
  vocab_size: 248320
  hidden_size: 4096
  intermediate_size: 12288
  num_hidden_layers: 32
  num_key_value_heads: 4
  num_nextn_predict_layers: get(config, "mtp_num_hidden_layers", 1)
let: {E: 0, expert_layers: []}
spellings: {alone: {}, nested: {model: model.language_model}}
