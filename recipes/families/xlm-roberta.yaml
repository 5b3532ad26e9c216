format: 2
extends: parts/bert-encoder
architectures: [XLMRobertaModel]
published: {bert: roberta}
spellings: {bare: {roberta: ""}, with_head: {}}
rules:
  - {drop: lm_head.**, why: the encoder alone has no head}
