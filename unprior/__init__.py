"""Build debiasing data for visual question answering once, as versioned artifacts, and train on it."""

__version__ = "0.1.0"
