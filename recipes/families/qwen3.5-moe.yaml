format: 2
extends: [qwen3.5-moe-text, parts/qwen3-tower]
architectures: [Qwen3_5MoeForConditionalGeneration]
let: {deep_mergers: 0}
