# As `shared_expert`, with no gate.
format: 2
name: "{mixture}.experts._shared_experts._layer"
let: {with_mlp_bias: false}
rules: [block: plain_mlp]
