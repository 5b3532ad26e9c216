"""Runs transformers' own code for any model, on tensors that are read only while an operator needs them."""
