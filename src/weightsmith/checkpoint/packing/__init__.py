"""Quantised safetensors: what the config states, and which tensors make up each module. Nothing is decoded here."""
