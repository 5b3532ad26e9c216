"""The ways to run a model. Verification sees only `program.Program`."""
