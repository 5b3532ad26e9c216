format: 2
family: qwen3-moe
layout: vllm
replaces: "90b4110e5189824cc0b4ebbc45f1a24b"
