format: 2
extends: cohere
architectures: [Cohere2ForCausalLM]
let: {P: H // Q, with_gains: false}
