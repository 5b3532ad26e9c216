format: 2
rules: [block: embedding]
