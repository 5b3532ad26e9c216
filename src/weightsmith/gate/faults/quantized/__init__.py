"""Faults that a quantiser or a repacking tool could make, planted in the stored codes, scales and settings.

The formats are read here a third time, apart from the verifier's codecs and the converter's.
"""
