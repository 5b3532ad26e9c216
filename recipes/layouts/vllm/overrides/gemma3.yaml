format: 2
omit:
  attention_pooling: {why: Gemma 3 does not read its tower's head}
