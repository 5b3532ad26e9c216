"""The float32 forward passes, and what each layout stores of them. Shares nothing with the recipes."""
