format: 2
held: {model.language_model: model, lm_head: lm_head}
