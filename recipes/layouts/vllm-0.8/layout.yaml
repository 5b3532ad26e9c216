# As vLLM 0.8.5 holds PLaMo 2, on one rank.
format: 2
extends: vllm
only: [plamo2]
checked: {plamo2: vLLM 0.8.5}
serve: vllm serve {out} --load-format sharded_state
tensor_parallel: false
quantized: {}
let: {head_gain: '"_weight"', head_norms_take_eps: false}
