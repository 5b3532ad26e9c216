format: 1
architectures: [MiMoForCausalLM]
from: hf
to: vllm
checked: vLLM 0.32.0, 0.35.0
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks} --trust-remote-code
tensor_parallel: true
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  vocab_size: 151936
  hidden_size: 4096
  intermediate_size: 22016
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 32
  head_dim: hidden_size // num_attention_heads
  num_nextn_predict_layers: 0
  tie_word_embeddings: false
let:
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_qkv_bias: true
reverse_config: {num_nextn_predict_layers: 0}
rules:
  - include: pieces/mimo_limits.yaml
  - include: pieces/vllm_vocabulary.yaml
  - each: {i: range(num_hidden_layers)}
    under: model.layers.{i}
    include: pieces/dense_layer.yaml
  - {from: model.norm.weight, shape: [H]}
  - drop: model.mtp_layers.**
    why: the draft head is a model of its own, written by --to vllm-mtp
  - include: pieces/leftovers.yaml
