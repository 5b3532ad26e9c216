format: 2
let: {shared_gate_held_as: '"_shared_experts._layer.gate"', ranks_may_outnumber_experts: true}
held: {_layer: _layer.shared_experts}
