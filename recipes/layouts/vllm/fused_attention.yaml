# Attention that is published with q, k and v in one tensor, and a gain for each head of q and of k.
format: 2
switches: {head_gain: '"_norm.weight"'}
rules:
  - from: qkv_proj.weight
    shape: [(Q + 2 * G) * P, H]
    shard:
      axis: 0
      parts: [{size: Q * P, units: Q}, &kv {size: G * P, units: G, replicate: true}, *kv]
  - {from: o_proj.weight, shape: [H, Q * P], shard: 1}
  - {from: q_weight, shape: [Q, P], to: "q{head_gain}", shard: 0, init: [1, 0.1]}
  - {from: k_weight, shape: [G, P], to: "k{head_gain}", shard: {axis: 0, parts: [replicate: true]}, init: [1, 0.1]}
  - {block: attention_buffers, let: {with_attention_scales: false}}
