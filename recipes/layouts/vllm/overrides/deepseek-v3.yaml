format: 2
let: {every_stage_needs_experts: false}
rules: [block: deepseek_routing]
