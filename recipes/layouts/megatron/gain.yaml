# A norm's weight of some `width`, under the name `key`.
format: 2
rules:
  - {when: not gains_from_zero, from: "{key}", shape: [width], to: weight}
  - {when: gains_from_zero, from: "{key}", shape: [width], ops: [offset: 1], to: weight}
