format: 2
let: {gate_up_is_cut_plainly: true}
