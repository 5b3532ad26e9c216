format: 2
family: llama
layout: vllm
replaces: "de421f3ebf08cf2e1b90abcd85cbb6f8"
