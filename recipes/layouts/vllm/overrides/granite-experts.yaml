format: 2
let: {ranks_may_outnumber_experts: true, balances_experts: false}
held: {experts.router.layer: gate, experts.router: gate}
