format: 2
rules: [{block: linear, let: {bits: router_bits}}]
