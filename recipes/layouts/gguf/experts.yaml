# E routed experts of width M, around the block that says how they are published. Each part is stacked by number.
format: 2
name: ""
