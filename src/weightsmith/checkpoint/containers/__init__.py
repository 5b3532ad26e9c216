"""One module for each way of storing tensors in files. `selection.CONTAINERS` lists them."""
