"""PEFT adapters as they are stored. What they do to a base is for each side to work out."""
