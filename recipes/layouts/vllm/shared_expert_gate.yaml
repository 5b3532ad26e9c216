# One gate on the shared expert's output.
format: 2
name: "{mixture}.experts._shared_experts._layer.expert_gate"
rules:
  - {from: weight, shape: [1, H]}
