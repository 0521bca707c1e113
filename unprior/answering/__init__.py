"""Asking a model questions about images: a run, a model of the hub, a server, a function or a file."""
