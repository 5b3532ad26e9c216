format: 2
name: output_norm
rules: [block: gain]
