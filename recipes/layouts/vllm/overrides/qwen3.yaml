format: 2
let: {runs_on_transformers: false}
rules: [block: one_window]
