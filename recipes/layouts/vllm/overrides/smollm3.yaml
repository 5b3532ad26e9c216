format: 2
let: {has_no_window: false}
