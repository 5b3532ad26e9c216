"""The stages of a plan. Each takes lazy tensors and a config, and gives new ones; `planner.stages_for` orders them."""
