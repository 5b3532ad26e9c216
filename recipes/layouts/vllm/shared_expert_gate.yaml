# One gate on the shared expert's output. Where there is no such expert, the routed experts' module holds it.
format: 2
switches: {with_shared_expert: true, shared_gate_held_as: '"_shared_experts._layer.expert_gate"'}
name: "{mixture}.experts.{shared_gate_held_as if with_shared_expert else 'shared_expert_gate'}"
rules:
  - {from: weight, shape: [1, H]}
