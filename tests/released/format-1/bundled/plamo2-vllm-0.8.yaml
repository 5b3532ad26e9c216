format: 1
architectures: [Plamo2ForCausalLM]
from: hf
to: vllm-0.8
checked: vLLM 0.8.5
files: ranks
serve: vllm serve {out} --load-format sharded_state --trust-remote-code
rules:
  - {let: {old: true}, include: pieces/plamo2.yaml}
