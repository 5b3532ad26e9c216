"""Gives roles to the weights of a model that transformers runs, so that any bundled layout can hold it.

Roles change no name and no shape, so a golden does not depend on whether its family has been described.
"""
