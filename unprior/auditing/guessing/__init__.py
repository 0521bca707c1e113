"""Guessers that never see an image. What they get right on held-out questions, a benchmark gives away."""
