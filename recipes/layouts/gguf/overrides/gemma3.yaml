format: 2
rules:
  # The tower has spellings that the text model's names do not tell apart.
  - {drop: [vision_tower.**, model.vision_tower.**], why: the file holds the text model alone}
