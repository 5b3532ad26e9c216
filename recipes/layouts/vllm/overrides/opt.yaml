format: 2
let: {ends_on_every_stage: true}
