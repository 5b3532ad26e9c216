format: 2
family: aliceai
layout: vllm
replaces: "aecee49e0f7f069142d9357be27a9afe"
