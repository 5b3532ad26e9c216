format: 2
extends: vllm
serve: my-launcher {out}
