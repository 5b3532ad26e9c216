# Rows are added so that the tensor-parallel ranks get equal shares.
format: 2
let: {V: vocab_size, rows: 'get(trainer_settings, "padded_vocab_size", V)'}
rules:
  - {require: V <= rows, why: "vocab_size is {V}, but the embedding has only {rows} rows"}
  - {when: V == rows, from: weight, shape: [V, H]}
  - {when: V < rows, from: weight, shape: [rows, H], ops: [trim: [V, H]]}
