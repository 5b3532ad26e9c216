format: 2
extends: qwen2
architectures: [MiMoForCausalLM]
defaults: {num_nextn_predict_layers: 0, hidden_act: '"silu"'}
rules:
  - {require: hidden_act == "silu", why: MiMo's hidden_act must be silu}
  - block: drafts
    under: model.mtp_layers
    rules:
      - block: draft
        each: {j: range(num_nextn_predict_layers)}
        under: "{j}"
        rules:
          - {block: norm, each: {input: [token, hidden, final]}, under: "{input}_layernorm"}
          - {block: draft_input, under: input_proj}
          - block: draft_layer
            rules:
              - {block: norm.attention, under: input_layernorm}
              - {block: norm.mlp, under: post_attention_layernorm}
              - {block: attention, under: self_attn}
              - {block: mlp, under: mlp}
