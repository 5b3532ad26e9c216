format: 2
rules:
  - each: {e: range(E)}
    let: {I: M}
    under: experts.{e}
    rules: [block: gate_up_down]
