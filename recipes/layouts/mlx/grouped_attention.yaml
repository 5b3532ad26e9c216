format: 2
rules: [block: packed_attention]
