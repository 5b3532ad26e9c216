format: 2
let: {head_gains_are_whole: true}
