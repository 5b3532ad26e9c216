# A vision tower. Its attention keeps no cache, and so has no buffers.
format: 2
place: {stage: 0}
let: {with_attention_buffers: false}
