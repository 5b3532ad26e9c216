"""Recipes as data: reading, validating, and evaluating their expressions."""
