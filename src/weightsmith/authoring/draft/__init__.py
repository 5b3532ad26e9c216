"""Works a recipe out from two checkpoints that hold the same weights.

`probes` samples tensors; `embedding` finds where one lies inside another, and `relations` what arithmetic
it went through; `search` does that for whole checkpoints, leaving to `constants` what values cannot decide.
`arrangement` makes a rule of a finding, `loops` folds the rules, `writing` prints them and `check` runs them.
"""
