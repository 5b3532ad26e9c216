"""Judges a quantised safetensors copy against its source. Unlike ggml's, its quantiser may have been calibrated."""
