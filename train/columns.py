"""The columns that the built-in models and methods read, by name."""

from unprior.store import stage_names

QUESTION = f"{stage_names.QUESTIONS}.question"
SENTENCE = f"{stage_names.SENTENCES}.vector"
PARAPHRASE = f"{stage_names.PARAPHRASES}.paraphrase"
ALL_PARAPHRASES = f"{stage_names.PARAPHRASES}.paraphrases"
REGION_ORDER = f"{stage_names.RANKING}.regions"
LABEL = f"{stage_names.FEATURES}.label"
SCORE = f"{stage_names.FEATURES}.score"


def stage_of(read: str) -> str:
    """Give the stage of `stage.column`, or of a stage's name alone."""
    return read.partition(".")[0]
