"""Models, methods, batches and the one training loop."""
