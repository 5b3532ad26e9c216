format: 2
family: mimo
layout: vllm-mtp
replaces: "36e19db79be13cfc7056946ed8a96471"
