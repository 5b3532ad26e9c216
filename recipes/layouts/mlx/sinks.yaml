format: 2
rules:
  - {from: sinks, shape: [Q]}
