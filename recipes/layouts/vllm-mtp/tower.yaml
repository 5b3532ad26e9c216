format: 2
omit: the main model is written by --to vllm
