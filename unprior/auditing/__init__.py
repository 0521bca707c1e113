"""Audits: what a benchmark gives away without its images, and how far a model goes by the question alone."""
