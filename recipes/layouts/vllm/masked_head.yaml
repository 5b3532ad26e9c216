# What takes an encoder's states to the logits of masked tokens.
format: 2
