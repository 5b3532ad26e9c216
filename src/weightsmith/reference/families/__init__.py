"""One file for each family: its equations and its published names. Each has `FAMILIES`, but for a `_helper.py`."""
