format: 2
held: {bert: model, roberta: model, qkv_proj: self.qkv_proj, attention.attn: attention.self.attn}
omit:
  linear.pooler: {why: vLLM pools the last states without it}
rules:
  - require: get(config, "position_embedding_type", "absolute") == "absolute"
    why: vLLM's encoder has absolute positions only
  - {to: model.embeddings.position_ids, fill: 0, step: 1, shape: [1, max_position_embeddings], dtype: int64}
  - when: get(config, "is_decoder", false)
    warn: vLLM lets every token see all others whatever is_decoder says, so its states differ
