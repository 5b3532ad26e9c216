# A model as Meta and Mistral publish it for their own code, with any model-parallel files joined.
format: 2
extends: torchtitan # It began as Meta's code.
only: [llama, mistral, mixtral]
checked: {llama: llama-models 0.3.0, mistral: mistral-inference 1.6.0, mixtral: the names in mistral-inference 1.6.0}
let: {moe_module: '"feed_forward"'}
rules:
  - {drop: rope.freqs, why: rotary tables are computed from the config}
