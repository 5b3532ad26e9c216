# Layer i of L. It keeps its number in whichever pipeline stage it lands.
format: 2
place:
  stage: len([start for start in stage_starts if start <= i]) - 1
