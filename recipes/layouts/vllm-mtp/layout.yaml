# The draft model that vLLM loads beside the main one, for speculative decoding.
format: 2
extends: vllm
needs: [drafts]
checked:
  mimo: vLLM 0.32.0, 0.35.0
partial: true
serve: >-
  vllm serve MAIN_FOLDER --load-format sharded_state --tensor-parallel-size {ranks}
  --speculative-config.method mtp --speculative-config.num_speculative_tokens 1 --speculative-config.model {out}
let: {tied_under_both_names: true}
