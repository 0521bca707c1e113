"""What a page shows of runs on one split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from unprior.eval.comparison import with_differences
from unprior.eval.predictions import Predictions
from unprior.eval.published import published
from unprior.eval.scoring import SCORERS
from unprior.eval.summary import results_table, spread
from unprior.output.drawing import used_regions
from unprior.report.curves import curves
from unprior.report.dataset_section import drawn
from unprior.report.distributions import distributions
from unprior.report.frames import Frames
from unprior.store.artifacts import Record
from unprior.store.card import read_card
from unprior.store.corpus import Corpus
from unprior.store.datasets import remarks
from unprior.store.runs import EPOCHS_FILE, RunRecord, read_metrics
from unprior.store.store import Store
from unprior.store.tables import rows_of
from unprior.userio.files import digest, read_lines

MOST_MODELS = 16
"""The distributions and the gallery show this many."""


def labelled(records: Mapping[Path, RunRecord]) -> dict[str, list[Path]]:
    """Runs that differ only by seed, under their model, their method, and whatever else tells them from their like."""
    identities = {
        run: {key: one for key, one in record.identity().items() if key != "train.seed"}
        for run, record in records.items()
    }
    groups: dict[str, dict[int, Path]] = defaultdict(dict)
    for run, own in identities.items():
        alike = [
            other for other in identities.values() if (other["model"], other["method"]) == (own["model"], own["method"])
        ]
        telling = [key for key in own if own[key] is not None and len({digest(other.get(key)) for other in alike}) > 1]
        details = [
            f"{key.removeprefix('train.').replace('version of.', '').replace(' of.', ' of ')} = {own[key]}"
            for key in telling
        ]
        groups[", ".join([own["model"], own["method"], *details])].setdefault(records[run].settings["seed"], run)
    return {label: [groups[label][seed] for seed in sorted(groups[label])] for label in sorted(groups)}


def _with_kept(table: list[list[str]], kept: Mapping[str, Sequence[int]]) -> list[list[str]]:
    cells = ["kept epoch", *(", ".join(map(str, kept.get(row[0], "-"))) for row in table[1:])]
    return [[*row[:2], cell, *row[2:]] for row, cell in zip(table, cells, strict=True)]


def _by_count(metrics: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[list[str]] | None:
    found = {
        label: [one["test"]["by_count"] for one in runs if "by_count" in (one["test"] or {})]
        for label, runs in metrics.items()
    }
    if not (counts := next((list(seeds[0]) for seeds in found.values() if seeds), None)):
        return None
    rows = [[label, *(spread([one[count] for one in seeds]) for count in counts)] for label, seeds in found.items()]
    return [["true count", *counts], *rows]


def _prediction(saved: Predictions, index: int, vocabulary: list[str], is_counting: bool) -> dict[str, Any]:
    scores = [] if saved.region_scores is None else saved.region_scores[index].tolist()
    regions = used_regions(scores, is_counting)[: None if is_counting else 1]
    return {
        "regions": [(region, strength, f"{scores[region]:.2f}") for region, strength in regions],
        "value": None if saved.value is None else float(saved.value[index]),
        "top": [
            (vocabulary[one], float(share))
            for one, share in zip(saved.top[index], saved.probability[index], strict=True)
        ],
    }


def _from_predictions(corpus: Corpus, runs: Mapping[str, Path], task: str, frames: Frames) -> dict[str, Any]:
    shown = drawn(corpus.rows("test"))
    predicted: dict[str, tuple[np.ndarray, Sequence[str]]] = {}
    gallery: list[dict[str, Any]] = [
        {"question": corpus.questions.question[row], "answer": corpus.questions.answer[row], "models": []}
        for row in shown
    ]
    for label, run in runs.items():
        saved, vocabulary = Predictions.load(Predictions.path(run, "test")), read_card(run).answers
        predicted[label] = rows_of(saved.question_id, corpus.questions.question_id), saved.answers(vocabulary)
        for entry, row, index in zip(
            gallery, shown, rows_of(corpus.questions.question_id[shown], saved.question_id), strict=True
        ):
            found = _prediction(saved, index, vocabulary, task == "count")
            asked = corpus.questions.take(np.array([row]))
            found["score"] = SCORERS[task](asked).scores([found["top"][0][0]])[0] if asked.has_answers else None
            entry["models"].append(found | {"label": label, "frame": frames.frame(corpus, row, found["regions"])})
    return {"distributions": distributions(corpus, predicted), "gallery": gallery}


def comparable(records: Mapping[Path, RunRecord]) -> list[dict[Path, RunRecord]]:
    """Only runs on the same questions, split and features share a table. One that reads no features joins its like."""
    sets: dict[tuple[str, str, str], dict[Path, RunRecord]] = {}
    for run, record in sorted(records.items(), key=lambda pair: "features" not in pair[1].stages):
        key = (record.stages["questions"].version, record.stages["split"].version, "")
        if "features" in record.stages:
            key = (*key[:2], record.stages["features"].version + "?" * record.skip_missing)
        else:
            key = next((other for other in sets if other[:2] == key[:2] and not other[2].endswith("?")), key)
        sets.setdefault(key, {})[run] = record
    return list(sets.values())


def runs_section(store: Store, records: Mapping[Path, RunRecord], frames: Frames) -> dict[str, Any]:
    first, groups = next(iter(records.values())), labelled(records)
    metrics = {label: list(map(read_metrics, runs)) for label, runs in groups.items()}
    histories = {label: [read_lines(run / EPOCHS_FILE) for run in runs] for label, runs in groups.items()}
    kept = {label: [one["epoch"] for one in runs] for label, runs in metrics.items()}
    tested = {
        label: mean(one["test"]["accuracy"] for one in runs) for label, runs in metrics.items() if runs[0]["test"]
    }
    section = {
        "name": first.dataset,
        "split": first.stages["split"].version,
        "task": first.task,
        "note": remarks(first.note, first.stages),
        "table": _with_kept(with_differences(results_table(metrics), store, groups), kept),
        "best": max(tested, key=tested.__getitem__) if len(tested) > 1 else None,
        "by_count": _by_count(metrics),
        "published": None if remarks(first.note, first.stages) else published(first.stages),
        "curves": [found for split in ("val", "test") if (found := curves(histories, split, kept))],
        "models": len(groups),
    }
    stages: dict[str, Record] = {
        name: first.stages[name] for name in ("questions", "split", "features") if name in first.stages
    }
    if lacking := [name for name, record in stages.items() if not store.has(record)]:
        return section | {"lacking": lacking}
    corpus = store.corpus(stages, first.skip_missing)
    runs = {label: seeds[0] for label, seeds in list(groups.items())[:MOST_MODELS] if len(corpus.rows("test"))}
    return section | _from_predictions(corpus, runs, first.task, frames)
