"""The `split` stage. A new scheme is a function, and a line in `assignment.SCHEMES`."""
