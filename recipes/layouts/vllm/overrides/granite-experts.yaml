format: 2
let: {ranks_may_outnumber_experts: true}
held: {experts.router.layer: gate, experts.router: gate}
