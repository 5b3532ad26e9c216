format: 2
let: {engine_versions: '"vLLM 0.8.5"'}
