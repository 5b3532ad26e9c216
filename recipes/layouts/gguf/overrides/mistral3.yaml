format: 2
defaults:
  max_position_embeddings: 262144 if tempers_queries else 131072
  rms_norm_eps: 1e-5 if tempers_queries else 1e-6
  rope_theta: 1e6 if tempers_queries else 10000
let:
  architecture: '"mistral3"'
  tempers_queries: text_model == "ministral3"
  window: config["sliding_window"] if "sliding_window" in config else null if tempers_queries else 4096
  has_default_scaling: tempers_queries
  reads_yarn_betas: true
  reads_yarn_mscale: tempers_queries
rules:
  - {require: text_config != null, why: the config needs a text_config}
  - {block: query_temperature, when: tempers_queries}
