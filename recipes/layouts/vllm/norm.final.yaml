# The norm before the head.
format: 2
place: {stage: stages - 1}
rules: [block: norm]
