format: 2
name: feed_forward
switches: {with_mlp_bias: false}
rules:
  - {require: not with_mlp_bias, why: this layout has no biases}
  - block: gate_up_down
