# mlx-lm's DeepSeek-V3 and GLM-4-MoE.
format: 2
rules:
  - require: get(config, "topk_method", "noaux_tc") == "noaux_tc"
    why: mlx-lm has no topk_method but noaux_tc for this model
