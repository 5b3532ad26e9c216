format: 2
held: {model.language_model: language_model.model, lm_head: language_model.lm_head, model.visual: visual}
rules:
  - require: stages == 1 or stage_starts[1] >= deep_mergers
    why: vLLM needs the first {deep_mergers} layers, which take the tower's deep states, in the first stage
  - {require: not attention_bias, why: vLLM's attention for this model has no bias on its output}
