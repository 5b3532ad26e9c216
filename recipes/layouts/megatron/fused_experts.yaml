# Towards hf, experts are always written one by one, as they are published.
format: 2
rules: [block: separate_experts]
