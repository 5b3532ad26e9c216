"""The settings of a file that holds its own, beside those of its source."""
