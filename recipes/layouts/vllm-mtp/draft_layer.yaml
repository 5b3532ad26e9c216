# The ordinary layer inside a draft.
format: 2
name: mtp_block
