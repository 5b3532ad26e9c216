format: 1
architectures: [LlamaForCausalLM]
from: torchtitan
to: hf
checked: the names in torchtitan 0.2.2; transformers 5.27.1
serve: vllm serve {out}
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
  tie_word_embeddings: false
let:
  V: vocab_size
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  half: P // 2
  pair: 2
rules:
  - {require: not attention_bias and not mlp_bias, why: torchtitan's Llama has no biases}
  - when: not tie_word_embeddings
    rules:
      - {from: tok_embeddings.weight, shape: [V, H], to: model.embed_tokens.weight, init: [0, 1]}
      - {from: output.weight, shape: [V, H], to: lm_head.weight}
  - when: tie_word_embeddings
    rules:
      - {from: tok_embeddings.weight, shape: [V, H], to: model.embed_tokens.weight}
      - {drop: output.weight, equals: tok_embeddings.weight, restore: true, why: tie_word_embeddings is true}
      - {drop: lm_head.weight, side: to, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
  - each: {i: range(num_hidden_layers)}
    under:
      from: layers.{i}
      to: model.layers.{i}
    rules:
      - {from: attention_norm.weight, shape: [H], to: input_layernorm.weight}
      - {from: ffn_norm.weight, shape: [H], to: post_attention_layernorm.weight}
      - under: {from: attention, to: self_attn}
        rules:
          # torchtitan rotates adjacent rows of a head; transformers rotates row j with row j + P/2.
          - from: wq.weight
            shape: [Q * P, H]
            ops: [rearrange: (Q half pair) H -> (Q pair half) H]
            to: q_proj.weight
          - from: wk.weight
            shape: [G * P, H]
            ops: [rearrange: (G half pair) H -> (G pair half) H]
            to: k_proj.weight
          - {from: wv.weight, shape: [G * P, H], to: v_proj.weight}
          - {from: wo.weight, shape: [H, Q * P], to: o_proj.weight}
      - under: {from: feed_forward, to: mlp}
        rules:
          - {from: w1.weight, shape: [I, H], to: gate_proj.weight}
          - {from: w3.weight, shape: [I, H], to: up_proj.weight}
          - {from: w2.weight, shape: [H, I], to: down_proj.weight}
  - {from: norm.weight, shape: [H], to: model.norm.weight}
  - drop: [optimizer.**, lr_scheduler.**, dataloader.**, train_state.**]
    why: training state is not part of the model
  - {drop: freqs_cis, why: rotary tables are computed from the config}
  - {drop: "**.rotary_emb.inv_freq", side: to, why: rotary tables are computed from the config}
