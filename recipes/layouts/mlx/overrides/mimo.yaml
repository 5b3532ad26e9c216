format: 2
let: {assumed_tie: false, assumed_base: 10000}
