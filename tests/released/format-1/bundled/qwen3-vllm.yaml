format: 1
architectures: [Qwen3ForCausalLM]
from: hf
to: vllm
checked: no engine run; the names are those of Qwen3-MoE's dense layers in vLLM 0.35.0
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}
tensor_parallel: true
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  vocab_size: 151936
  hidden_size: 4096
  intermediate_size: 22016
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 32
  head_dim: 128
  attention_bias: false
let:
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_head_norms: true
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - include: pieces/vllm_vocabulary.yaml
  - each: {i: range(num_hidden_layers)}
    under: model.layers.{i}
    include: pieces/dense_layer.yaml
  - {from: model.norm.weight, shape: [H]}
  - include: pieces/leftovers.yaml
