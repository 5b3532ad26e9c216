"""The sequential mixers, each as a recurrence (the definition), a chunked form and a Triton kernel."""
