# This version registers none.
format: 2
