format: 2
name: ffn_norm
rules: [block: gain]
