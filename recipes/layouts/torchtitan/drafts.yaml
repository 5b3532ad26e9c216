format: 2
omit: draft layers are not converted to or from a trainer's layout
