format: 2
extends: [qwen3.5-text, parts/qwen3-tower]
architectures: [Qwen3_5ForConditionalGeneration]
let: {deep_mergers: 0}
