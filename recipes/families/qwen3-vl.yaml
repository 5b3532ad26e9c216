format: 2
extends: [qwen3, parts/qwen3-tower]
architectures: [Qwen3VLForConditionalGeneration]
