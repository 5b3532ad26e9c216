# Draft j. vLLM numbers it on from the main model's L layers.
format: 2
name: "{L + j}"
