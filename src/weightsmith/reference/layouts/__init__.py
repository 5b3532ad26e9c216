"""One file for each layout, written from the code that loads it and never from a recipe. Each has `LAYOUTS`."""
