format: 1
architectures: [Step3p5ForCausalLM]
from: hf
to: vllm
checked: vLLM 0.35.0
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}
tensor_parallel: ranks <= E
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  attention_other_setting: null
let:
  H: hidden_size
  L: num_hidden_layers
  E: moe_num_experts
  M: moe_intermediate_size
  other: attention_other_setting
  moe_layers: integers(moe_layers_enum)
  with_head_norms: true
  norm_mean: 0 # vLLM adds the 1 as it runs, so norms are copied.
reverse_config:
  num_nextn_predict_layers: 0
  layer_types: first(layer_types, L)
  rope_theta: first(rope_theta, L)
  partial_rotary_factors: first(partial_rotary_factors, L)
  swiglu_limits: first(swiglu_limits, L)
  swiglu_limits_shared: first(swiglu_limits_shared, L)
rules:
  - include: pieces/step3p5_limits.yaml
  - include: pieces/vllm_vocabulary.yaml
  - each: {i: range(L)}
    let:
      own: other if layer_types[i] == get(other, "attention_type", null) else null
      Q: get(own, "num_attention_heads", num_attention_heads)
      G: get(own, "num_attention_groups", num_attention_groups)
      P: get(own, "head_dim", head_dim)
    under: model.layers.{i}
    rules:
      - include: pieces/layer_norms.yaml
      - {under: self_attn, include: pieces/fused_attention.yaml}
      - {when: use_head_wise_attn_gate, from: self_attn.g_proj.weight, shape: [Q, H], shard: 0}
      - when: G != num_attention_groups or P != head_dim
        warn: vLLM 0.35.0 takes only num_attention_heads from attention_other_setting, so it expects other shapes
      - {when: i not in moe_layers, let: {I: intermediate_size}, under: mlp, include: pieces/gated_mlp.yaml}
      - when: i in moe_layers
        rules:
          - {from: moe.gate.weight, shape: [E, H], ops: [cast: float32], to: moe.experts.gate.weight}
          - from: moe.router_bias
            shape: [E]
            stored: float32
            ops: [cast: float32]
            to: moe.experts.routed_experts.e_score_correction_bias
            init: [0, 0.1]
          - let: {I: share_expert_dim}
            under: {from: share_expert, to: moe.experts._shared_experts._layer}
            include: pieces/gated_mlp.yaml
          - under: moe
            forms:
              packed:
                - from: {gate_proj.weight: [E, M, H], up_proj.weight: [E, M, H]}
                  concat: 1
                  to: experts.routed_experts.w13_weight
                  shard: 1
                - {from: down_proj.weight, shape: [E, H, M], to: experts.routed_experts.w2_weight, shard: 2}
              per_expert: [include: pieces/stacked_experts.yaml]
          - include: pieces/vllm_expert_width.yaml
  - {from: model.norm.weight, shape: [H], init: [0, 0.1]}
  - {drop: "model.layers.{i}.**", where: i >= L, why: layers past the last are the draft model's}
  - {drop: ["**.*expert_bias*", "**.*expert_bias*.**"], why: vLLM does not use expert_bias}
  - include: pieces/leftovers.yaml
