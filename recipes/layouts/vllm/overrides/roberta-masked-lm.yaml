format: 2
omit:
  masked_head: {why: "vLLM serves this model as an embedder, without its head"}
