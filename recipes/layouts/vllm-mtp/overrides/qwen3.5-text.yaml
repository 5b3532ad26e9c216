format: 2
let: {tied_under_both_names: not tied_in_vllm}
