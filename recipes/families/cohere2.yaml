format: 2
extends: cohere
architectures: [Cohere2ForCausalLM]
let: {with_gains: false}
