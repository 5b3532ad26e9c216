# The research model of model.py, to transformers' Llama.
format: 2
architectures: [LlamaForCausalLM]
from: research
to: hf
let: {H: hidden_size, I: intermediate_size, Q: num_attention_heads}
rules:
  - {from: tok.weight, shape: [vocab_size, H], to: model.embed_tokens.weight}
  - {from: norm.weight, shape: [H], to: model.norm.weight}
  - {from: out.weight, shape: [vocab_size, H], to: lm_head.weight}
  - each: {i: range(num_hidden_layers)}
    under: {from: "blocks.{i}", to: "model.layers.{i}"}
    rules:
      - {from: norm1.weight, shape: [H], to: input_layernorm.weight}
      - {from: norm2.weight, shape: [H], to: post_attention_layernorm.weight}
      - from: qkv.weight
        shape: [3 * H, H]
        let: {two: 2}
        split: 0
        to:
          self_attn.q_proj.weight: {size: H, ops: &halves [rearrange: (Q half two) H -> (Q two half) H]}
          self_attn.k_proj.weight: {size: H, ops: *halves}
          self_attn.v_proj.weight: H
      - {from: proj.weight, shape: [H, H], to: self_attn.o_proj.weight}
      - {from: fc_in.weight, shape: [2 * I, H], split: 0, to: {mlp.up_proj.weight: I, mlp.gate_proj.weight: I}}
      - {from: fc_out.weight, shape: [H, I], to: mlp.down_proj.weight}
