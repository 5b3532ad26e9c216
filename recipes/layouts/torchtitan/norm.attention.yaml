format: 2
name: attention_norm
rules: [{from: weight, shape: [H]}]
