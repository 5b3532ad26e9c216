format: 2
family: mistral
layout: vllm
replaces: "a5b3af6a315b34d2fc845e7972014059"
