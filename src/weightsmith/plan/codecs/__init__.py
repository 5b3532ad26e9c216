"""One module for each kind of quantised weight. The reference has decoders of its own."""
