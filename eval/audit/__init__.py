"""Measures of how far a dataset or a model leans on the question alone. They need only answers."""
