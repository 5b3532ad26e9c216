format: 2
name: attn_norm
rules: [block: gain]
