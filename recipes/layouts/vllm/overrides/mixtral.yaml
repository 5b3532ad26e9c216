format: 2
let: {ends_on_every_stage: true, ranks_may_outnumber_experts: true}
held: {experts.gate: gate}
