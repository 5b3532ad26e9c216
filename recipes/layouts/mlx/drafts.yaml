format: 2
omit: mlx-lm runs the model without its draft layers
reverse_config: {num_nextn_predict_layers: 0, mtp_num_hidden_layers: 0}
