# The draft layers for speculative decoding.
format: 2
omit: the draft head is a model of its own, written by --to vllm-mtp
reverse_config: {num_nextn_predict_layers: 0, mtp_num_hidden_layers: 0}
