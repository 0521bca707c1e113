"""The floors: what can be scored on test with no training. A model has shown something only above all of them."""

import numpy as np

from unprior.eval.named_boxes import NO_LABEL, SURE_SCORE, LabelNames, boxes_per_label
from unprior.eval.prior import Prior
from unprior.store.corpus import Corpus


def floors(prior: Prior, corpus: Corpus, task: str) -> dict[str, list[str]]:
    """Give each floor's answers to the test questions, under its key in a run's metrics."""
    rows = corpus.rows("test")
    test = corpus.questions.take(rows)
    if task == "count":
        prior = Prior(prior.train, by_concept=True)
    answers = {name: prior.floor(name, test) for name in ("prior", "inverted_prior", "text_prior")}
    if task == "count" and corpus.features and corpus.features.label_names:
        names, counts = LabelNames(corpus.features.label_names), boxes_per_label(corpus.features, SURE_SCORE)
        labels = np.array([names.counted(text) for text in test.question.tolist()], dtype=np.int64)
        counted = np.where(labels == NO_LABEL, 0, counts[corpus.image_rows[rows], labels])
        answers["count_boxes"] = [str(count) for count in counted.tolist()]
    return answers
