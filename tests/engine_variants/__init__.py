"""Models that differ from the golden cases, with digests of what real vLLM held after loading each."""
