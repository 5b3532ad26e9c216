# One gate on the output of a shared expert of width I. With a width of 0, the routed experts' module holds it.
format: 2
name: "{mixture}.experts.{'_shared_experts._layer.expert_gate' if I > 0 else 'shared_expert_gate'}"
rules:
  - {from: weight, shape: [1, H]}
