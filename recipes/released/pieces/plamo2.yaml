# PLaMo 2 for both of vLLM's layouts. `old` picks the one of 0.8.5, which holds A and D per channel.
format: 1
defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 13312
  num_hidden_layers: 32
  hidden_size_per_head: 128
  num_attention_heads: 32
  num_key_value_heads: 4
  mamba_num_heads: 64
  mamba_d_state: 64
  mamba_d_conv: 4
  mamba_step: 2
  mamba_enabled: true
  tie_word_embeddings: true
let:
  H: hidden_size
  I: intermediate_size
  L: num_hidden_layers
  P: hidden_size_per_head
  Q: num_attention_heads
  G: num_key_value_heads
  M: mamba_num_heads
  N: mamba_d_state
  E: M * P
  R: max(64, H // 16)
  head_rows: round_up(vocab_size, 16)
  head_norm: '"_weight" if old else "_norm.weight"'
  attention_layers: >-
    range(L) if not mamba_enabled else [L - 1] if L <= mamba_step // 2 else range(mamba_step // 2, L, mamba_step)
rules:
  - include: plamo2_limits.yaml
  - include: vllm_vocabulary.yaml
  - {from: model.norm.weight, shape: [H], ops: [offset: 1], init: [0, 0.1]}
  - each: {i: range(L)}
    under: model.layers.layers.{i}
    rules:
      - {from: pre_mixer_norm.weight, shape: [H], ops: [offset: 1], init: [0, 0.1]}
      - {from: post_mixer_norm.weight, shape: [H], ops: [offset: 1 / 5], init: [0, 0.05]}
      - {from: pre_mlp_norm.weight, shape: [H], ops: [offset: 1], init: [0, 0.1]}
      - {from: post_mlp_norm.weight, shape: [H], ops: [offset: 5 ** -1.5], init: [0, 0.02]}
      - {from: mlp.gate_up_proj.weight, shape: [2 * I, H], shard: {axis: 0, parts: [size: I, size: I]}}
      - {from: mlp.down_proj.weight, shape: [H, I], shard: 1}
      - when: i in attention_layers
        under: mixer
        rules:
          - from: qkv_proj.weight
            shape: [(Q + 2 * G) * P, H]
            shard:
              axis: 0
              parts: [{size: Q * P, units: Q}, &kv {size: G * P, units: G, replicate: true}, *kv]
          - {from: o_proj.weight, shape: [H, Q * P], shard: 1}
          - {from: q_weight, shape: [Q, P], to: "q{head_norm}", shard: 0, init: [1, 0.1]}
          - from: k_weight
            shape: [G, P]
            to: k{head_norm}
            shard: {axis: 0, parts: [replicate: true]}
            init: [1, 0.1]
          - {when: not old, include: vllm_attention_buffers.yaml}
      - when: i not in attention_layers
        under: mixer
        rules:
          - {from: conv1d.weight, shape: [E, 1, mamba_d_conv], shard: 0}
          - {from: bcdt_proj.weight, shape: [2 * N + R, E], shard: 1}
          - {from: dt_norm_weight, shape: [R], to: dt_norm.weight}
          - {each: {part: [B, C]}, from: "{part}_norm_weight", shape: [N], to: "{part}_norm.weight"}
          - {from: dt_proj.weight, shape: [M, R], shard: 0}
          - {from: dt_bias, shape: [M], shard: 0, init: [-2, 0.5]}
          - {from: out_proj.weight, shape: [H, E], shard: 1}
          - when: old
            rules:
              - {from: in_proj.weight, shape: [2 * E, H]}
              - {from: A_log, shape: [M], to: A, ops: [neg_exp, repeat: M -> (M P) N], init: [0, 0.7]}
              - {from: D, shape: [M], ops: [repeat: M -> (M P)]}
          - when: not old
            rules:
              # Each head's gate and input rows alternate; vLLM wants all gates, then all inputs.
              - from: in_proj.weight
                shape: [2 * E, H]
                ops: [rearrange: (M part P) H -> (part M P) H]
                shard: {axis: 0, parts: [size: E, size: E]}
              - {from: A_log, shape: [M], to: A, ops: [neg_exp], shard: 0, init: [0, 0.7]}
              - {from: D, shape: [M], shard: 0}
  - include: leftovers.yaml
