"""The prior turned round: for each question type, the answer that its training questions lack most.

A split with changing priors hides a type's answers in test. What is missing from train gives them away: a type that
never has "no", or that has the counts 1 and 3 but never 2. This blind guess is the floor that a method must beat.
"""

from collections import Counter
from collections.abc import Hashable, Mapping

from unprior.eval.answers import normalise
from unprior.eval.grammar import AUXILIARIES

USUAL_SHARE = 0.02
"""An answer is usual for a type if it has this share of the type's questions."""
_LARGEST_COUNT = 20
Shares = dict[str, float]


def most_lacking(counts: Mapping[Hashable, Counter[str]]) -> dict[Hashable, str]:
    """Give each type's answer whose share is furthest below what one would expect of it. A type may have no answers."""
    shares = {kind: _shares(answers) for kind, answers in counts.items()}
    everywhere = Counter[str]()
    for answers in counts.values():
        everywhere.update(answers)
    has_yes_or_no = any(normalise(answer) in ("yes", "no") for answer in everywhere)
    yes_or_no, numbers = _even_yes_and_no(everywhere), _smooth_counts(everywhere)
    lacking = {}
    for kind, observed in shares.items():
        commonest = max(sorted(observed), key=observed.__getitem__, default="")
        is_polar = has_yes_or_no and str(kind).partition(" ")[0] in AUXILIARIES  # "is this", even with neither in train
        if is_polar or normalise(commonest) in ("yes", "no"):
            expected = yes_or_no
        elif commonest in numbers:
            expected = numbers
        else:
            expected = _of_related_types(commonest, kind, shares) or _even_usual(observed, commonest)
        expected = expected or _shares(everywhere)
        within = sum(observed.get(answer, 0) for answer in expected) or 1
        lack = {
            answer: (share - observed.get(answer, 0) / within, everywhere[answer]) for answer, share in expected.items()
        }
        lacking[kind] = max(sorted(lack), key=lack.__getitem__)
    return lacking


def _shares(weights: Mapping[str, float]) -> Shares:
    total = sum(weights.values())
    return {answer: weight / total for answer, weight in weights.items() if weight}


def _even_yes_and_no(everywhere: Counter[str]) -> Shares:
    spelling = {normalise(answer): answer for answer in everywhere}
    return {spelling.get(word, word): 0.5 for word in ("yes", "no")}


def _smooth_counts(everywhere: Counter[str]) -> Shares:
    """Expect each count as often as all types have it or, if that is more, as often as its two neighbours."""
    return _shares(
        {
            str(count): max(everywhere[str(count)], (everywhere[str(count - 1)] + everywhere[str(count + 1)]) / 2)
            for count in range(_LARGEST_COUNT + 1)
        }
    )


def _of_related_types(commonest: str, kind: Hashable, shares: Mapping[Hashable, Shares]) -> Shares:
    """Mix the answers of the other types for which this type's commonest answer is usual too."""
    mixed: dict[str, float] = {}
    for other, observed in shares.items():
        closeness = observed.get(commonest, 0)
        if other != kind and closeness >= USUAL_SHARE:
            for answer, share in observed.items():
                mixed[answer] = mixed.get(answer, 0) + closeness * share
    return _shares(mixed)


def _even_usual(observed: Shares, commonest: str) -> Shares:
    """Expect the type's own usual answers equally often, so that it lacks the rarest of them most."""
    return _shares({answer: 1 for answer, share in observed.items() if share >= USUAL_SHARE or answer == commonest})
