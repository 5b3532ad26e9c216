# No tensor: routed experts in every layer, beside a shared one with a gate of its own.
format: 2
rules:
  - {require: with_shared_expert, why: llama.cpp needs a shared expert in this model}
  - block: uniform_routing
  - metadata: {expert_shared_feed_forward_length: {u32: shared_expert_intermediate_size, absent: intermediate_size}}
