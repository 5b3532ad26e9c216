# No tensor: which of RoPE's pairs follow time, height and width.
format: 2
let: {sections: 'get(scaling, "mrope_section", usual_sections)'}
rules:
  - {require: len(sections) == 3, why: mrope_section must have three entries}
  - metadata:
      rope.dimension_sections: {i32: "[sections[0], sections[1], sections[2], 0]", ignore: true}
