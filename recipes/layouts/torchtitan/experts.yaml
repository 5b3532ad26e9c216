format: 2
name: "{moe_module}"
