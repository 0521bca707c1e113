"""The methods: what a step minimises. Their settings are apart, in `settings`, which does not import torch."""
