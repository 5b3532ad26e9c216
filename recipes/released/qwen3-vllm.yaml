format: 2
family: qwen3
layout: vllm
replaces: "ae4cd3c3fbf261fc16f45adabe283665"
