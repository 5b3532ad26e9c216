format: 1
from: hf
to: split
files: ranks
tensor_parallel: true
let: {H: hidden_size, M: moe_intermediate_size, E: num_experts, P: head_dim, Q: num_attention_heads}
rules:
  - {each: {name: [model.embed_tokens, lm_head]}, from: "{name}.weight", shape: [vocab_size, H], shard: 0}
  - {from: model.norm.weight, shape: [H]}
  - {to: version, fill: 3}
  - under: model.layers.0
    rules:
      - include: pieces/layer_norms.yaml
      - {from: self_attn.q_proj.weight, shape: [Q * P, H], shard: 0}
      - {each: {part: [k, v]}, from: "self_attn.{part}_proj.weight", shape: [P, H]}
      - {each: {part: [q, k]}, from: "self_attn.{part}_norm.weight", shape: [P]}
      - {from: self_attn.o_proj.weight, shape: [H, Q * P], shard: 1}
      - {from: mlp.gate.weight, shape: [E, H]}
      - stack: {e: E}
        from: {"mlp.experts.{e}.gate_proj.weight": [M, H], "mlp.experts.{e}.up_proj.weight": [M, H]}
        concat: 1
        to: mlp.experts.w13
        shard: 1
      - {stack: {e: E}, from: "mlp.experts.{e}.down_proj.weight", shape: [H, M], to: mlp.experts.w2, shard: 2}
