# No tensor: which of RoPE's pairs follow time, height and width.
format: 2
switches: {interleaves: true}
let:
  sections: get(scaling, "mrope_section", usual_sections)
  dealt: sections[0] + sections[1] + sections[2]
  # llama.cpp deals the pairs out in turn, and does not turn one whose section is full.
  still_pairs: "[k for k in range(rotated // 2) if k % dealt >= 3 * sections[k % dealt % 3]]"
rules:
  - {require: len(sections) == 3, why: mrope_section must have three entries}
  - when: interleaves and not backwards and len(still_pairs) > 0
    rules:
      - require: still_pairs[0] >= 0.9 * (rotated // 2)
        why: with this mrope_section, llama.cpp would not turn the RoPE pairs {still_pairs}
      - warn: llama.cpp b9222 does not turn the slow RoPE pairs {still_pairs}, so its logits drift on very long inputs
  - metadata:
      rope.dimension_sections: {i32: "[sections[0], sections[1], sections[2], 0]", ignore: true}
