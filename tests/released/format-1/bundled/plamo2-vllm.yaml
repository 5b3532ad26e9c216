format: 1
architectures: [Plamo2ForCausalLM]
from: hf
to: vllm
checked: vLLM 0.26.0, the last with this model
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks} --trust-remote-code
tensor_parallel: true
quantized: {scale_dtype: float32, expert_input_scale: 1}
rules:
  - {let: {old: false}, include: pieces/plamo2.yaml}
