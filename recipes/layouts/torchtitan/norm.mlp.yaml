format: 2
name: ffn_norm
rules: [{from: weight, shape: [H]}]
