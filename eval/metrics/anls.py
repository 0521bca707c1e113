"""Average normalised Levenshtein similarity, the metric of DocVQA and InfographicVQA."""

from unprior.eval.metrics.base import Scorer

THRESHOLD = 0.5


def levenshtein(first: str, second: str) -> int:
    """The fewest insertions, deletions and substitutions that turn one text into the other."""
    previous = list(range(len(second) + 1))
    for row, character in enumerate(first, 1):
        current = [row]
        for column, other in enumerate(second):
            current.append(min(previous[column + 1] + 1, current[-1] + 1, previous[column] + (character != other)))
        previous = current
    return previous[-1]


class AnlsScorer(Scorer):
    name, title = "anls", "DocVQA's similarity to the nearest accepted spelling"

    def score(self, answer: str, truth: str) -> float:
        """As in the challenge's scorer, the length is that of the texts before their spaces are tidied."""
        length = max(len(answer), len(truth), 1)
        first, second = (" ".join(text.lower().split()) for text in (answer, truth))
        if (truth.strip() and not first) or 1 - abs(len(first) - len(second)) / length < THRESHOLD:
            return 0
        similarity = 1 - levenshtein(first, second) / length
        return similarity if similarity >= THRESHOLD else 0
