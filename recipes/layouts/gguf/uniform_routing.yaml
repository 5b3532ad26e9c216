# No tensor: where llama.cpp has experts in every layer, and always normalises their weights.
format: 2
rules:
  - {require: len(expert_layers) == L, why: llama.cpp needs experts in every layer of this model}
  - {require: normalises, why: "llama.cpp always normalises the experts' weights here, so norm_topk_prob must be true"}
  - block: routing
