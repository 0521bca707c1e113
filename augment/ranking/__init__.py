"""The `teacher` and `regions` stages: DDG's positive images."""
