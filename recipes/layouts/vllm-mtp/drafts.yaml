# The draft layers for speculative decoding.
format: 2
rules:
  - {require: num_nextn_predict_layers > 0, why: this model has no draft head}
