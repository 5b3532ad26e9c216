format: 2
name: decoder.final_layernorm
rules: [{block: gain, let: {key: '"weight"', width: H}}]
