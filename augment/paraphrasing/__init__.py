"""The parts of the `paraphrases` stage: the guard, and the sources of synonyms."""
