format: 2
family: qwen2
layout: vllm
replaces: "dd7b9b3cdc86335ffdf837117e661a3c"
