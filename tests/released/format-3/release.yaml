format: 1
cases:
  - {name: a conversion, converted: converted, source: source}
  - {name: a merge, converted: merged, source: adapter, base: base}
