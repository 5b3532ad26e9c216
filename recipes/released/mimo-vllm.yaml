format: 2
family: mimo
layout: vllm
replaces: "c1ae8ebfcd6ddd1e53a2810e01d33121"
