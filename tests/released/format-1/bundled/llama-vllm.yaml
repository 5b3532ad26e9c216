format: 1
architectures: [LlamaForCausalLM]
from: hf
to: vllm
checked: vLLM 0.32.0, 0.35.0
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}
tensor_parallel: true
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 11008
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads
  head_dim: hidden_size // num_attention_heads
  attention_bias: false
  mlp_bias: false
let:
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - include: pieces/vllm_vocabulary.yaml
  - each: {i: range(num_hidden_layers)}
    under: model.layers.{i}
    rules:
      - include: pieces/dense_layer.yaml
      - when: mlp_bias
        under: mlp
        rules:
          - from: {gate_proj.bias: [I], up_proj.bias: [I]}
            concat: 0
            to: gate_up_proj.bias
            shard: 0
            init: [0, 0.2]
          - {from: down_proj.bias, shape: [H], init: [0, 0.2]}
  - {from: model.norm.weight, shape: [H]}
  - include: pieces/leftovers.yaml
