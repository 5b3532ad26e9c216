format: 2
held: {gpt_neox.layers: model.h, gpt_neox: model, embed_out: model.embed_out}
let:
  needed: [max_position_embeddings, layer_norm_eps]
  head: '"always"'
  attention_biases: true
  assumed_base: rope_theta # It reads rotary_emb_base.
  activations: [gelu_new, gelu_pytorch_tanh, gelu_fast]
  usual_activation: '"gelu"'
rules:
  - state: {rotary_pct: 'get(config, "partial_rotary_factor", 0.25)', rotary_emb_base: rope_theta}
  - {require: I == 4 * H, why: mlx-lm takes intermediate_size to be 4 times the width}
