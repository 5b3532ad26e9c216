"""Quantised modules as lazy float32 weights. Each form is decoded by the same steps as in its library."""
