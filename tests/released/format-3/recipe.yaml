format: 2
architectures: [Qwen3MoeForCausalLM]
from: hf
to: vllm
checked: vLLM 0.35.0
files: ranks
serve: 'vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}'
serve_options:
  '--pipeline-parallel-size {stages}': stages > 1
  --enable-expert-parallel: expert_parallel
  '--enable-eplb --eplb-config.num_redundant_experts {redundant_experts}': redundant_experts > 0
  --trust-remote-code: with_remote_code
tensor_parallel: E == 0 or ranks <= E
quantized: {scale_dtype: float32, expert_input_scale: 1}
pipeline_parallel: true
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
  tie_word_embeddings: false
  num_experts: 'get(config, "num_local_experts", 128)'
  decoder_sparse_step: 1
  mlp_only_layers: []
let:
  E: num_experts
  expert_layers: '[i for i in range(L) if E > 0 and i not in mlp_only_layers and (i + 1) % decoder_sparse_step == 0]'
  with_remote_code: false
  stage_starts: '[s * (L // stages) + min(max(0, s - (stages - 1 - L % stages)), L % stages) for s in range(stages + 1)]'
  L: num_hidden_layers
  H: hidden_size
  I: intermediate_size
  M: moe_intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_head_norms: true
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - {require: stages <= L, why: '{stages} pipeline stages need at least as many layers'}
  - each: {s: range(stages)}
    when: 1 < stages <= L and E > 0
    require: 'len([i for i in expert_layers if stage_starts[s] <= i < stage_starts[s + 1]]) > 0'
    why: 'vLLM cannot build a stage with no layer of experts, and stage {s} of {stages} would have none; use fewer'
  - when: redundant_experts > 0 and E > 0
    rules:
      - {require: ranks > 1, why: vLLM balances experts only over several ranks; add --tp}
      - require: (E + redundant_experts) % ranks == 0
        why: 'vLLM needs as many expert slots on each rank, but {E} + {redundant_experts} is no multiple of {ranks}; --redundant-experts {round_up(E + redundant_experts, ranks) - E} would do'
  # vocabulary, from recipes/layouts/vllm/vocabulary.yaml
  - let: {head_rows: vocab_size, tied_under_both_names: stages > 1, V: vocab_size, padded: 'round_up(vocab_size, 64)'}
    rules:
      - when: not tie_word_embeddings
        rules:
          - from: model.embed_tokens.weight
            shape: [V, H]
            ops: [{pad: [padded, H]}]
            shard: 0
            place: {stage: 0}
            init: [0, 1]
          - place: {stage: stages - 1}
            forms:
              exact_head:
                - {from: lm_head.weight, shape: [V, H], ops: [{pad: [padded, H]}], shard: 0}
              long_head:
                - {from: lm_head.weight, shape: [head_rows, H], ops: [{trim: [V, H]}, {pad: [padded, H]}], shard: 0}
      - when: tie_word_embeddings and not tied_under_both_names
        forms:
          tied_as_embedding:
            - {from: model.embed_tokens.weight, shape: [V, H], ops: [{pad: [padded, H]}], to: lm_head.weight, shard: 0}
            - {drop: lm_head.weight, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
          tied_as_head:
            - {from: lm_head.weight, shape: [V, H], ops: [{pad: [padded, H]}], shard: 0}
      - when: tie_word_embeddings and tied_under_both_names
        place: {stage: [0, stages - 1]}
        forms:
          tied_as_embedding:
            - from: model.embed_tokens.weight
              shape: [V, H]
              ops: [{pad: [padded, H]}]
              to: [model.embed_tokens.weight, lm_head.weight]
              shard: 0
            - {drop: lm_head.weight, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
          tied_as_head:
            - from: lm_head.weight
              shape: [V, H]
              ops: [{pad: [padded, H]}]
              to: [model.embed_tokens.weight, lm_head.weight]
              shard: 0
  # layer, from recipes/layouts/vllm/layer.yaml
  - each: {i: range(L)}
    let: {sparse: i in expert_layers}
    under: 'model.layers.{i}'
    place: {stage: 'len([start for start in stage_starts if start <= i]) - 1'}
    rules:
      # norm.attention, from recipes/layouts/vllm/norm.yaml
      - let: {norm_offset: 0, norm_spread: 0.1, fold_norm_offsets: false}
        under: input_layernorm
        rules:
          - {when: not fold_norm_offsets, from: weight, shape: [H], init: [0 if norm_offset else 1, norm_spread]}
          - {when: fold_norm_offsets, from: weight, shape: [H], ops: [{offset: norm_offset}], init: [0, norm_spread]}
      # norm.mlp, from recipes/layouts/vllm/norm.yaml
      - let: {norm_offset: 0, norm_spread: 0.1, fold_norm_offsets: false}
        under: post_attention_layernorm
        rules:
          - {when: not fold_norm_offsets, from: weight, shape: [H], init: [0 if norm_offset else 1, norm_spread]}
          - {when: fold_norm_offsets, from: weight, shape: [H], ops: [{offset: norm_offset}], init: [0, norm_spread]}
      # attention, from recipes/layouts/vllm/attention.yaml
      - let: {query_rows: Q * P, norm_offset: 0}
        under: self_attn
        rules:
          - from: {q_proj.weight: [query_rows, H], k_proj.weight: [G * P, H], v_proj.weight: [G * P, H]}
            concat: 0
            to: qkv_proj.weight
            shard: {axis: 0, parts: [{units: Q}, {units: G, replicate: true}, {units: G, replicate: true}]}
          - when: with_qkv_bias
            from: {q_proj.bias: [query_rows], k_proj.bias: [G * P], v_proj.bias: [G * P]}
            concat: 0
            to: qkv_proj.bias
            shard: {axis: 0, parts: [{units: Q}, {units: G, replicate: true}, {units: G, replicate: true}]}
            init: [0, 0.2]
          - {from: o_proj.weight, shape: [H, Q * P], shard: 1}
          - {when: with_output_bias, from: o_proj.bias, shape: [H], init: [0, 0.2]}
          - when: with_head_norms
            each: {side: [q, k]}
            from: '{side}_norm.weight'
            shape: [P]
            init: [0 if norm_offset else 1, 0.1]
          # attention_buffers, from recipes/layouts/vllm/attention_buffers.yaml
          - rules:
              - {each: {name: [_q_scale, _k_scale, _v_scale, _prob_scale]}, to: 'attn.{name}', fill: 1, dtype: float32}
              - when: quantization == "fp8"
                rules:
                  - {each: {name: [q_scale, k_scale, v_scale, prob_scale]}, to: 'attn.{name}', fill: -1}
              - when: quantization == "compressed-tensors"
                rules:
                  - {to: attn.q_scale, fill: -1, shape: [1], dtype: float32}
                  - {each: {kind: [k, v]}, to: 'attn.{kind}_scale', fill: 1, shape: [1], dtype: float32}
                  - {each: {kind: [q, k, v]}, to: 'attn.{kind}_zero_point', fill: 0, shape: [1]}
      # mlp, from recipes/layouts/vllm/mlp.yaml
      - let: {with_mlp_bias: false}
        under: mlp
        when: not sparse
        rules:
          - {from: {gate_proj.weight: [I, H], up_proj.weight: [I, H]}, concat: 0, to: gate_up_proj.weight, shard: 0}
          - {from: down_proj.weight, shape: [H, I], shard: 1}
          - when: with_mlp_bias
            rules:
              - from: {gate_proj.bias: [I], up_proj.bias: [I]}
                concat: 0
                to: gate_up_proj.bias
                shard: 0
                init: [0, 0.2]
              - {from: down_proj.bias, shape: [H], init: [0, 0.2]}
      # router, from recipes/layouts/vllm/router.yaml
      - let:
          router_bias: '""'
          router_bias_dtype: '""'
          router_bias_held_as: '"experts.gate.e_score_correction_bias"'
          router_in_float32: false
        under: mlp
        when: sparse
        rules:
          - {when: not router_in_float32, from: gate.weight, shape: [E, H], to: experts.gate.weight}
          - {when: router_in_float32, from: gate.weight, shape: [E, H], ops: [{cast: float32}], to: experts.gate.weight}
          - when: router_bias != ""
            from: '{router_bias}'
            shape: [E]
            stored: '{router_bias_dtype}'
            ops: [{cast: float32}]
            to: '{router_bias_held_as}'
            init: [0, 0.1]
      # experts, from recipes/layouts/vllm/experts.yaml
      - let: {width_per_rank: M if expert_parallel else M // ranks}
        under: mlp
        place: {experts: 0}
        when: sparse
        rules:
          - when: width_per_rank % 128 != 0
            warn: 'an expert''s width per rank is {width_per_rank}, not a multiple of 128. Some of vLLM''s GPU kernels pad it, and would then load the up half at the wrong rows with only a warning'
          - forms:
              per_expert:
                # separate_experts, from recipes/layouts/vllm/separate_experts.yaml
                - rules:
                    - stack: {e: E}
                      from: {'experts.{e}.gate_proj.weight': [M, H], 'experts.{e}.up_proj.weight': [M, H]}
                      concat: 1
                      to: experts.routed_experts.w13_weight
                      shard: 1
                    - stack: {e: E}
                      from: 'experts.{e}.down_proj.weight'
                      shape: [H, M]
                      to: experts.routed_experts.w2_weight
                      shard: 2
              packed:
                # fused_experts, from recipes/layouts/vllm/fused_experts.yaml
                - rules:
                    - from: experts.gate_up_proj
                      shape: [E, 2 * M, H]
                      to: experts.routed_experts.w13_weight
                      shard: {axis: 1, parts: [{size: M}, {size: M}]}
                    - {from: experts.down_proj, shape: [E, H, M], to: experts.routed_experts.w2_weight, shard: 2}
  # norm.final, from recipes/layouts/vllm/norm.final.yaml
  - under: model.norm
    place: {stage: stages - 1}
    rules:
      # norm, from recipes/layouts/vllm/norm.yaml
      - let: {norm_offset: 0, norm_spread: 0.1, fold_norm_offsets: false}
        rules:
          - {when: not fold_norm_offsets, from: weight, shape: [H], init: [0 if norm_offset else 1, norm_spread]}
          - {when: fold_norm_offsets, from: weight, shape: [H], ops: [{offset: norm_offset}], init: [0, norm_spread]}
  - drop: ['**.rotary_emb.inv_freq', '**.rotary_emb.original_inv_freq', '**.rotary_emb.*_cached']
    why: rotary tables are computed from the config
  - {drop: ['**.self_attn.masked_bias', '**.causal_mask'], why: masks are computed as needed}
  - drop: [optim.**, optimizer.**, optimizers.**, optimizer_states.**, optimizer_state_dict.**, scheduler.**, scheduler_state_dict.**, lr_scheduler.**, lr_schedulers.**, train_state.**, dataloader.**, callbacks.**, ema.**, model_ema.**, rng_state.**, '**.state.**.exp_avg*', '**.state.**.momentum_buffer', '**.state.**.step', rng_state, n_averaged, loss, step, global_step, epoch]
    why: training state is not part of the model
