format: 2
let: {turns_neighbours: false}
