"""The difference in accuracy between two groups of runs, with its interval."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from unprior.eval.predictions import Predictions
from unprior.eval.scoring import SCORERS
from unprior.store.card import read_card
from unprior.store.questions import Questions
from unprior.store.runs import read_finished_run
from unprior.store.store import Store
from unprior.store.tables import rows_of
from unprior.userio.errors import UserError

DRAWS = 2000
_AT_ONCE = 100


class Comparison(msgspec.Struct, frozen=True):
    difference: float
    interval: tuple[float, float]
    by_answer_type: dict[str, float]
    intervals_by_answer_type: dict[str, tuple[float, float]]
    accuracy: float
    against: float
    questions: int
    runs: tuple[int, int]


def _run_weights(count: int, random: np.random.Generator) -> np.ndarray:
    """(draws, runs). A plain bootstrap of n runs has only (n − 1) / n of their mean's variance, so it is stretched."""
    drawn = random.multinomial(count, np.full(count, 1 / count), DRAWS) / count
    return 1 / count + (drawn - 1 / count) * np.sqrt(count / max(count - 1, 1))


def compare_scores(
    ours: np.ndarray, theirs: np.ndarray, images: np.ndarray, kinds: np.ndarray, are_paired: bool = False
) -> Comparison:
    """Scores are (runs, questions), from 0 to 1. `are_paired` says that row i of both has the same seed.

    Each draw resamples the images, the same for both sides, since questions on one image rise and fall together; and
    the runs.
    """
    random, names = np.random.default_rng(0), sorted(set(kinds.tolist()))
    _, image = np.unique(images, return_inverse=True)
    parts = np.array([np.ones(len(kinds), dtype=bool), *(kinds == name for name in names)])
    rows = np.concatenate([ours, theirs, np.ones((1, len(kinds)))])
    totals = np.array([np.bincount(image, row * part) for row in rows for part in parts]).T
    count = len(totals)
    drawn = np.concatenate(
        [random.multinomial(count, np.full(count, 1 / count), _AT_ONCE) @ totals for _ in range(DRAWS // _AT_ONCE)]
    ).reshape(DRAWS, len(rows), len(parts))
    own = _run_weights(len(ours), random)
    weights = np.concatenate([own, -(own if are_paired else _run_weights(len(theirs), random))], axis=1)
    with np.errstate(invalid="ignore"):  # a draw may have no question of a rare type
        differences = 100 * np.einsum("dr,drp->dp", weights, drawn[:, :-1]) / drawn[:, -1]
    intervals = list(map(tuple, (np.nanpercentile(differences, [2.5, 97.5], axis=0).T.round(10) + 0.0).tolist()))
    means = [100 * float(ours[:, part].mean() - theirs[:, part].mean()) for part in parts]
    return Comparison(
        *(
            means[0],
            intervals[0],
            dict(zip(names, means[1:], strict=True)),
            dict(zip(names, intervals[1:], strict=True)),
        ),
        *(100 * float(ours.mean()), 100 * float(theirs.mean()), len(kinds), (len(ours), len(theirs))),
    )


class _Scored(NamedTuple):
    seed: int
    questions: Questions
    scores: np.ndarray


class Comparer:
    """Compares runs from their saved predictions, reading each once."""

    def __init__(self, store: Store, split: str = "test") -> None:
        self._store, self._split = store, split
        self._questions: dict[str, Questions] = {}
        self._scored: dict[Path, _Scored] = {}

    def _score(self, run: Path) -> _Scored:
        if run not in self._scored:
            record, path = read_finished_run(run), Predictions.path(run, self._split)
            if not path.exists():
                raise UserError(f"{run} has no predictions on {self._split}.")
            saved, source = Predictions.load(path), record.stages["questions"]
            if source.version not in self._questions:
                self._questions[source.version] = Questions.read(self._store.open(source).path)
            whole = self._questions[source.version]
            if not (questions := whole.take(rows_of(saved.question_id, whole.question_id))).has_answers:
                raise UserError(f"The {self._split} split of {run} has no answers. Compare on --split val.")
            scores = SCORERS[record.task](questions).scores(saved.answers(read_card(run).answers))
            self._scored[run] = _Scored(record.settings["seed"], questions, scores)
        return self._scored[run]

    def __call__(self, runs: Sequence[Path], against: Sequence[Path]) -> Comparison:
        first = self._score(runs[0]).questions
        for run in (*runs, *against):
            own = self._score(run).questions
            if not all(np.array_equal(getattr(own, name), getattr(first, name)) for name in ("question_id", "answer")):
                raise UserError(
                    f"{run} and {runs[0]} have other {self._split} questions or answers, so they do not compare."
                )
        ours, theirs = (sorted(map(self._score, side), key=lambda one: one.seed) for side in (runs, against))
        scores = (np.array([one.scores for one in side]) for side in (ours, theirs))
        are_paired = [one.seed for one in ours] == [one.seed for one in theirs]
        return compare_scores(next(scores), next(scores), first.image_id, first.answer_type, are_paired)


def baseline_of(groups: Mapping[str, Sequence[Path]]) -> str | None:
    """The first row that is trained plainly and sees the image; else the first."""

    def rank(runs: Iterable[Path]) -> tuple[bool, bool]:
        record = read_finished_run(next(iter(runs)))
        return "features" not in record.stages or record.model == "q-only", record.method != "plain"

    return min((label for label, runs in groups.items() if runs), key=lambda label: rank(groups[label]), default=None)


def with_differences(
    table: list[list[str]], store: Store, groups: Mapping[str, Sequence[Path]], against: str | None = None
) -> list[list[str]]:
    """A results table, with a last column: each row's difference on test from the baseline's, where they compare."""
    against, compare, cells = against or baseline_of(groups), Comparer(store), {}
    for label, runs in groups.items():
        if against and label != against and runs and groups[against]:
            with suppress(UserError):
                found = compare(runs, groups[against])
                cells[label] = "{:+.2f} ({:+.2f} to {:+.2f})".format(found.difference, *found.interval)
    header, *rows = table
    return (
        [[*header, f"against {against} (95%)"], *([*row, cells.get(row[0], "-")] for row in rows)] if cells else table
    )
