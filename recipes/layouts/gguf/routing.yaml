# No tensor: the keys of E experts of width M.
format: 2
switches: {experts_used: num_experts_per_tok, with_expert_width: true}
rules:
  - metadata: {expert_count: {u32: E}, expert_used_count: {u32: experts_used}}
  - when: with_expert_width
    metadata: {expert_feed_forward_length: {u32: M}}
