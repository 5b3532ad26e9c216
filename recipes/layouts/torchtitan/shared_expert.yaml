format: 2
name: "{moe_module}.shared_experts"
rules: [block: gate_up_down]
