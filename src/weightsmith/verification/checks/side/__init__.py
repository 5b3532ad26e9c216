"""The parts of the check of side files."""
