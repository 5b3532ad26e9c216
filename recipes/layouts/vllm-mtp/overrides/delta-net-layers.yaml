format: 2
let: {draft_input_is_cut: true}
held: {mtp: model, mtp_block: ""}
