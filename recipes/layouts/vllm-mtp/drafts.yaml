# The draft layers for speculative decoding.
format: 2
