format: 2
name: norm
rules: [{from: weight, shape: [H]}]
