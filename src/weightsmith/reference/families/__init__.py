"""One file for each family: its equations, and what each layout stores."""
