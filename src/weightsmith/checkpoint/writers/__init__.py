"""One module for each kind of output file. `catalogue.WRITERS` lists them."""
