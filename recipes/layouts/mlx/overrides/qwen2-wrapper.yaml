format: 2
defaults: {rope_theta: 1000000}
held: {model: language_model.model, lm_head: language_model.lm_head}
