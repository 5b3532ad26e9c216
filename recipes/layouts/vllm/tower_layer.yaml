# Layer t of a tower.
format: 2
