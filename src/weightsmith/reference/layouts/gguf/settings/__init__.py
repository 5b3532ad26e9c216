"""A GGUF file's keys, read as llama.cpp reads them, and turned into the config under which the reference runs it."""
