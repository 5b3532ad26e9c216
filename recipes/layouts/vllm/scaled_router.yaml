# Scores for E experts, with a gain on its input and one on each expert's output.
format: 2
rules:
  - {from: proj.weight, shape: [E, H]}
  - {from: scale, shape: [H]}
  - {from: per_expert_scale, shape: [E]}
