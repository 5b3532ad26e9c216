format: 2
rules: [block: plain_mlp]
