"""The release gate: converts and verifies a set of cases, and can plant faults to show its power."""
