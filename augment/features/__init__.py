"""The `features` stage: region vectors, from published files or from photos."""
