format: 2
name: "{mixture_module}.shared_experts"
rules: [block: gate_up_down]
