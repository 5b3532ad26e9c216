"""Quantised safetensors, read as the plain model that they stand for. They share no code with the converter's."""
