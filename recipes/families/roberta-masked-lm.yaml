format: 2
extends: parts/bert-encoder
architectures: [RobertaForMaskedLM]
defaults: {vocab_size: 50265, tie_word_embeddings: true}
let: {with_pooler: false}
published: {bert: roberta}
rules:
  - block: masked_head
    under: lm_head
    rules:
      - {block: linear, let: {inputs: H, outputs: H, with_bias: true}, under: dense}
      - {block: norm, under: layer_norm}
      - block: head_bias
      - block: linear
        when: not tie_word_embeddings
        let: {inputs: H, outputs: vocab_size, with_bias: true}
        under: decoder
  - {drop: roberta.pooler.**, why: RobertaForMaskedLM has no pooler}
