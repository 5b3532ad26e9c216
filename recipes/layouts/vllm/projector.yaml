# What takes a tower's states to the text model's width.
format: 2
place: {stage: 0}
