# An MLP of width I beside the experts of the module `mixture`. Of its two names, vLLM saves the one that sorts first.
format: 2
name: "{mixture}.experts._shared_experts._layer"
rules: [block: mlp]
