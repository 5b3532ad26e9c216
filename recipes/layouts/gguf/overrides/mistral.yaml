format: 2
defaults: {max_position_embeddings: 131072}
let: {window: 'config["sliding_window"] if "sliding_window" in config else 4096'}
config_from_file: {model_type: '"mistral"', sliding_window: "null", attention_bias: null, mlp_bias: null}
