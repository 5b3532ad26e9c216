format: 2
name: feed_forward
rules: [{from: gate.weight, shape: [E, H]}]
