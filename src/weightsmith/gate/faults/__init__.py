"""Faults that real conversions have had, planted in stored tensors.

Nothing here may use the reference or the verifier's repairs: a shared mistake would cancel itself.
"""
