format: 2
omit: the file holds the text model alone
