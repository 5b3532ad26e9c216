format: 2
rules: [block: mlp]
