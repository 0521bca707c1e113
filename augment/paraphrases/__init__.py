"""The `translations` and `paraphrases` stages: DDG's positive questions."""
