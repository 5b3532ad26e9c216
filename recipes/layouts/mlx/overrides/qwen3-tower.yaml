format: 2
held: {model.language_model: language_model.model, lm_head: language_model.lm_head}
