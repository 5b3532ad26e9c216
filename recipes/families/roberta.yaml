format: 2
extends: xlm-roberta
architectures: [RobertaModel]
defaults: {vocab_size: 50265}
