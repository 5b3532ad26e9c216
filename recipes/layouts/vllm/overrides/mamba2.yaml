format: 2
let: {tied_as_embedding: true}
rules:
  - require: get(config, "intermediate_size", W) == W
    why: vLLM takes the mixer's width from intermediate_size, where transformers takes expand times hidden_size
