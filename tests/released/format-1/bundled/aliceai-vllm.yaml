format: 1
architectures: [AliceAIForCausalLM]
from: hf
to: vllm
checked: vLLM 0.35.0
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks} --trust-remote-code
tensor_parallel: ranks <= E
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  vocab_size: 129024
  hidden_size: 2048
  num_hidden_layers: 48
  layer_types: '["linear_attention" if (i + 1) % 4 else "full_attention" for i in range(num_hidden_layers)]'
  num_attention_heads: 16
  num_key_value_heads: 2
  head_dim: 256
  linear_num_key_heads: 32
  linear_key_head_dim: 128
  linear_conv_kernel_dim: 4
  num_experts: 512
  moe_intermediate_size: 512
  shared_expert_intermediate_size: 512
let:
  H: hidden_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  E: num_experts
  M: moe_intermediate_size
  I: shared_expert_intermediate_size
  query_rows: 2 * Q * P # Each head's query is followed by its output gate.
  with_head_norms: true
  norm_mean: 0 # vLLM adds the 1 as it runs, so norms are copied.
reverse_config: {mtp_num_hidden_layers: 0}
rules:
  - include: pieces/aliceai_limits.yaml
  - include: pieces/vllm_vocabulary.yaml
  - each: {i: range(num_hidden_layers)}
    under: model.layers.{i}
    rules:
      - include: pieces/layer_norms.yaml
      - each: {block: [attn, mlp]}
        when: i > 0 or block == "mlp"
        rules:
          - {from: "{block}_res_proj.weight", shape: [1, H]}
          - {from: "{block}_res_norm_weight", shape: [H]}
      - when: layer_types[i] == "full_attention"
        under: self_attn
        include: pieces/fused_attention.yaml
      - when: layer_types[i] == "linear_attention"
        under: linear_attn
        let: {n: linear_num_key_heads, d: linear_key_head_dim, K: linear_conv_kernel_dim}
        include: pieces/delta_attention.yaml
      - under: mlp
        rules:
          - {from: gate.weight, shape: [E, H], to: experts.gate.weight}
          - from: gate.e_score_correction_bias
            shape: [E]
            ops: [cast: float32]
            to: experts.gate.e_score_correction_bias
            init: [0, 0.1]
          - forms:
              packed: [include: pieces/fused_experts.yaml]
              per_expert: [include: pieces/stacked_experts.yaml]
          - under: {from: shared_expert, to: experts._shared_experts._layer}
            include: pieces/gated_mlp.yaml
          - {from: shared_expert_gate.weight, shape: [1, H], to: experts._shared_experts._layer.expert_gate.weight}
  - {from: model.attnres_final.res_proj.weight, shape: [1, H]}
  - {from: model.attnres_final.res_norm_weight, shape: [H]}
  - {from: model.norm.weight, shape: [H], init: [0, 0.1]}
  - {drop: mtp.**, why: vLLM does not run AliceAI's draft head}
  - include: pieces/vllm_expert_width.yaml
  - include: pieces/leftovers.yaml
