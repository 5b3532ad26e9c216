format: 2
held: {transformer.shared_head.output: shared_head.head, transformer.shared_head.norm: shared_head.norm}
