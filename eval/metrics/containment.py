"""MMMU's metric for the open questions among its multiple-choice ones."""

import re

from unprior.eval.metrics.base import Scorer

DECIMALS = 2
_NUMBER = re.compile(
    r"(?<![\w.])-?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?=\.[0-9]))(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
)


def _rounded(number: str) -> float:
    return round(float(number.replace(",", "")), DECIMALS)


class ContainmentScorer(Scorer):
    name, title = "containment", "MMMU's rule that the answer must contain the truth"

    def score(self, answer: str, truth: str) -> float:
        """A number matches to two decimals, and a single character only as a word."""
        if _NUMBER.fullmatch(truth):
            return _rounded(truth) in map(_rounded, _NUMBER.findall(answer))
        if len(truth) == 1:
            return truth.lower() in re.findall(r"\w+|\S", answer.lower())
        return truth.lower() in answer.lower()
