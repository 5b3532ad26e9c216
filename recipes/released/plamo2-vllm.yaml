format: 2
family: plamo2
layout: vllm
replaces: "0e80ba2ff4c0b97ebc1d7c40ee7338a4"
