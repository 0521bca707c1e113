"""The functions of the Python API. `unprior` offers them by name, and the commands call them."""
