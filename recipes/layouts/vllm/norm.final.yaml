# The norm before the head.
format: 2
place: {stage: last_stage}
rules: [block: norm]
