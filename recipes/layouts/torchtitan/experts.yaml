format: 2
name: "{mixture_module}"
