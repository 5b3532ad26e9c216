"""Checkpoint formats in and out. Knows no model and no layout."""
