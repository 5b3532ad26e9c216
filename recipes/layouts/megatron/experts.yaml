format: 2
name: mlp
