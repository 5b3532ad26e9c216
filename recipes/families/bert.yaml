format: 2
extends: parts/bert-encoder
architectures: [BertModel]
spellings:
  bare: {bert: ""}
  with_head: {}
  bare_gamma_beta: {bert: "", LayerNorm.weight: LayerNorm.gamma, LayerNorm.bias: LayerNorm.beta}
  with_head_gamma_beta: {LayerNorm.weight: LayerNorm.gamma, LayerNorm.bias: LayerNorm.beta}
rules:
  - {drop: cls.**, why: BertModel has no head}
