# Joins the main model's state with the next token's embedding. Every draft has one, so it shows whether there is any.
format: 2
switches: {draft_input_is_cut: false}
rules:
  - forms:
      with_drafts:
        - {when: not draft_input_is_cut, from: weight, shape: [H, 2 * H]}
        - {when: draft_input_is_cut, from: weight, shape: [H, 2 * H], shard: 0}
      without_drafts:
        - require: false
          why: >-
            the source lacks the draft's tensors: there is no input projection of [{H}, {2 * H}]. transformers drops
            them when it saves a model, so start from the original download. --to vllm needs none of them
