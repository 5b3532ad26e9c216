format: 2
let: {qkv_is_cut_plainly: true}
