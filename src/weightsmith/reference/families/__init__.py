"""One file for each family: its equations and its published names. Each has `FAMILIES`."""
