# GPT-2 from its Conv1D weights, stored [in, out], to one nn.Linear for each projection.
format: 1
architectures: [GPT2LMHeadModel]
from: hf
to: linear
defaults: {n_inner: 4 * n_embd, tie_word_embeddings: true}
let: {H: n_embd, I: n_inner}
rules:
  - {require: tie_word_embeddings, why: the linear layout has no head of its own}
  - forms:
      published: &weights
        - {from: wte.weight, shape: [vocab_size, H]}
        - {from: wpe.weight, shape: [n_positions, H]}
        - {each: {p: [weight, bias]}, from: "ln_f.{p}", shape: [H]}
        - each: {i: range(n_layer)}
          under: h.{i}
          rules:
            - {each: {n: [1, 2], p: [weight, bias]}, from: "ln_{n}.{p}", shape: [H]}
            - from: attn.c_attn.weight
              shape: [H, 3 * H]
              ops: &transpose [rearrange: i o -> o i]
              split: 0
              to: {attn.q_proj.weight: H, attn.k_proj.weight: H, attn.v_proj.weight: H}
            - from: attn.c_attn.bias
              shape: [3 * H]
              split: 0
              to: {attn.q_proj.bias: H, attn.k_proj.bias: H, attn.v_proj.bias: H}
            - {from: attn.c_proj.weight, shape: [H, H], ops: *transpose, to: attn.o_proj.weight}
            - {from: attn.c_proj.bias, shape: [H], to: attn.o_proj.bias}
            - {from: mlp.c_fc.weight, shape: [H, I], ops: *transpose, to: mlp.up_proj.weight}
            - {from: mlp.c_fc.bias, shape: [I], to: mlp.up_proj.bias}
            - {from: mlp.c_proj.weight, shape: [I, H], ops: *transpose, to: mlp.down_proj.weight}
            - {from: mlp.c_proj.bias, shape: [H], to: mlp.down_proj.bias}
      # save_pretrained puts the same tensors under `transformer.`
      resaved: [{under: {from: transformer}, rules: *weights}]
  - drop: ["**.attn.bias", "**.attn.masked_bias"]
    why: the causal mask, which attention builds itself
