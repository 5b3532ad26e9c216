"""Adds a PEFT adapter to its base, as lazy tensors under the names that the base is stored with."""
