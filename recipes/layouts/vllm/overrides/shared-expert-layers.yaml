format: 2
let: {tied_under_both_names: true, ranks_may_outnumber_experts: true} # vLLM never ties this head.
