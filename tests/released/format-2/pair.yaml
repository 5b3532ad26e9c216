format: 2
family: family.yaml
layout: ./own/vllm
