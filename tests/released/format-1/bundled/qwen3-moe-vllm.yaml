format: 1
architectures: [Qwen3MoeForCausalLM]
from: hf
to: vllm
checked: vLLM 0.35.0
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}
tensor_parallel: ranks <= E
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 6144
  moe_intermediate_size: 768
  num_hidden_layers: 24
  num_attention_heads: 32
  num_key_value_heads: 4
  head_dim: hidden_size // num_attention_heads
  attention_bias: false
  num_experts: get(config, "num_local_experts", 128)
  decoder_sparse_step: 1
  mlp_only_layers: []
let:
  H: hidden_size
  I: intermediate_size
  M: moe_intermediate_size
  E: num_experts
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_head_norms: true
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - include: pieces/vllm_vocabulary.yaml
  - each: {i: range(num_hidden_layers)}
    let:
      sparse: E > 0 and i not in mlp_only_layers and (i + 1) % decoder_sparse_step == 0
    under: model.layers.{i}
    rules:
      - include: pieces/layer_norms.yaml
      - {under: self_attn, include: pieces/fused_attention.yaml}
      - {when: not sparse, under: mlp, include: pieces/gated_mlp.yaml}
      - when: sparse
        under: mlp
        rules:
          - {from: gate.weight, shape: [E, H], to: experts.gate.weight}
          - forms:
              per_expert: [include: pieces/stacked_experts.yaml]
              packed: [include: pieces/fused_experts.yaml]
          - include: pieces/vllm_expert_width.yaml
  - {from: model.norm.weight, shape: [H]}
  - include: pieces/leftovers.yaml
