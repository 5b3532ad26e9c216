# Alone among the wrappers, vLLM ties this head by the text_config, where transformers goes by the outer config.
format: 2
let:
  tied_in_vllm: get(get(config, "text_config", config), "tie_word_embeddings", false)
  tied_under_both_names: stages > 1 or not tied_in_vllm
rules:
  - require: tie_word_embeddings or not tied_in_vllm
    why: vLLM would tie the head, as text_config says, and the outer config does not. Give both one tie_word_embeddings
  - require: len(get(get(config, "vision_config", null), "deepstack_visual_indexes", [])) == 0
    why: vLLM would want mergers for deepstack_visual_indexes, which Qwen3.5 lacks
