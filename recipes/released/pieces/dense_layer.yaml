# A decoder layer of attention and a gated MLP.
format: 1
rules:
  - include: layer_norms.yaml
  - {under: self_attn, include: fused_attention.yaml}
  - {under: mlp, include: gated_mlp.yaml}
