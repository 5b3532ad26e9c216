# Attention over earlier blocks' outputs. Its two tensors' names start with `mix`.
format: 2
rules:
  - {from: "{mix}_proj.weight", shape: [1, H]}
  - {from: "{mix}_norm_weight", shape: [H]}
