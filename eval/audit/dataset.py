"""A dataset's shortcuts, before any training."""

from typing import Any

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.audit.intervals import Resampled
from unprior.eval.audit.rules import Shortcuts
from unprior.eval.prior import Prior
from unprior.eval.scoring import SCORERS
from unprior.eval.shift import shift_beyond_chance
from unprior.store.overlap import overlap
from unprior.store.questions import Questions
from unprior.store.tables import texts

RULES = 20


def audit_dataset(train: Questions, test: Questions, task: str = "vqa") -> dict[str, Any]:
    prior, shortcuts, scorer = Prior(train), Shortcuts(train), SCORERS[task](test)
    by_type = prior.floor("prior", test)
    guesses = {"by_type": by_type, "by_text": prior.answers(test), "by_words": shortcuts.answers(test, by_type)}
    resampled = Resampled({name: scorer.scores(answers) for name, answers in guesses.items()}, test.image_id)
    estimates = {name: found for name in guesses if (found := resampled.of(name))}
    kinds = np.concatenate([train.question_type, test.question_type])
    answers = texts(list(map(normaliser(train), [*train.answer.tolist(), *test.answer.tolist()])))
    shared = overlap(train, test)
    return {
        "questions": len(test),
        "question_only": {name: one.mean for name, one in estimates.items()},
        "intervals": {name: [one.low, one.high] for name, one in estimates.items()},
        "shift": max(0.0, 100 * float(shift_beyond_chance(kinds, answers, np.arange(len(kinds)) >= len(train)))),
        "images": len(set(test.image_id.tolist())),
        "shared_images": shared.images,
        "shared_questions": shared.questions,
        "shared_texts": shared.texts,
        "counterexamples": int(shortcuts.counterexamples(test).sum()),
        "rules": [rule._asdict() for rule in shortcuts.strongest(test, RULES)],
    }
