"""What is audited, and on which questions."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from unprior.eval.audit.dataset import audit_dataset
from unprior.eval.audit.model import MEASURES, audit_model
from unprior.eval.audit.probes import draw_probes
from unprior.eval.scoring import SCORERS
from unprior.eval.vqa import VqaScorer
from unprior.store.audits import save_audit
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset, remarks
from unprior.store.runs import RUN_FILE
from unprior.store.store import Store
from unprior.userio.errors import UserError, suggest
from unprior.userio.settings import Table

_NO_PARAPHRASES = "the dataset has no changed paraphrases; `unprior augment --stage paraphrases` builds them"
_WHY_NOT = {
    "swapped": "all the questions are about one image",
    "consistency": _NO_PARAPHRASES,
    "head": "no question asked has a frequent answer in an uneven question type",
    "tail": "no question asked has a rare answer in an uneven question type",
    "counterexamples": "no question asked defies the shortcuts of a training split",
}
_ONLY_PREDICTIONS = "it takes more than predictions; --probes writes the questions to ask"


def _answered(corpus: Corpus, split: str) -> Corpus:
    if not corpus.questions.take(corpus.rows(split)).has_answers:
        raise UserError(f"The {split} split has no questions with answers. Choose another with --split.")
    return corpus


def _open(store: Store, dataset: Dataset, split: str, paraphrases: bool = True) -> Corpus:
    stages = ["questions", "split", *["paraphrases"] * (paraphrases and "paraphrases" in dataset.stages)]
    stages = dataset.with_coverage(stages) if "features" in dataset.stages else stages
    return _answered(store.corpus(dataset.require(stages, "an audit"), dataset.skip_missing), split)


def _finished(found: Table, reasons: dict[str, str], **described: object) -> Table:
    reasons = _WHY_NOT | reasons
    reasons["unchanged"] = reasons["swapped"]
    return found | {"left_out": {name: reasons[name] for name in MEASURES if found[name] is None}} | described


def _of_run(
    store: Store, folder: Path, other: Dataset | None, model: Any, split: str, limit: int | None, seed: int
) -> Table:
    from unprior.answering.probed_runs import RunAnswerer

    answerer = RunAnswerer(store, folder, other, model)
    probes = draw_probes(_answered(answerer.corpus, split), split, limit, seed)
    answers, reasons = answerer(probes)
    found = audit_model(answerer.corpus, probes, answers, SCORERS[answerer.record.task])
    note = other.remarks if other else remarks(answerer.record.note, answerer.record.stages)
    found = _finished(found, reasons, subject=str(folder), split=split, blind_is="zeroed regions", note=note)
    save_audit(store, other.stages if other else answerer.record.stages, found)
    return found


def audit(
    subject: str | Path | None = None,
    *,
    model: str | Callable[..., Sequence[str]] | None = None,
    photos: str | Path | Sequence[str | Path] = (),
    probes: str | Path | None = None,
    answers: str | Path | None = None,
    dataset: str | None = None,
    split: str = "test",
    limit: int | None = None,
    seed: int = 0,
    fresh: bool = False,
    device: str = "auto",
    store: str | Path | None = None,
) -> Table:
    """The arguments are those of `unprior audit`. `model` may also be the function itself."""
    opened, name = Store(store), subject and str(subject)
    folders = [Path(one) for one in ([photos] if isinstance(photos, str | Path) else photos)]
    if sum(map(bool, (model, probes, answers))) > 1:
        raise UserError("Give only one of --model, --probes and --answers.")
    with opened.in_use():
        if name and name.partition("@")[0] not in opened.dataset_names():
            if not Path(name, RUN_FILE).is_file():
                raise UserError(
                    f"{name} is no run, and no dataset of {opened.root}. {suggest(name, opened.dataset_names())}"
                )
            if probes or answers:
                raise UserError("--probes and --answers go with a dataset's name, not with a run.")
            return _of_run(opened, Path(name), opened.dataset(dataset) if dataset else None, model, split, limit, seed)
        chosen = opened.dataset(name or dataset)
        corpus = _open(opened, chosen, split, paraphrases=bool(model or probes or answers))
        if not (model or probes or answers):
            if not len(train := corpus.questions.take(corpus.rows("train"))):
                raise UserError(
                    f"{chosen.name!r} has no training questions to find shortcuts in. Audit a --model on it."
                )
            found = audit_dataset(train, corpus.questions.take(corpus.rows(split)), chosen.task)
            return found | {"subject": chosen.name, "split": split, "note": chosen.remarks}

        from unprior.auditing import files

        asked, reasons = draw_probes(corpus, split, limit, seed), {}
        if answers:
            asked, given = files.read_answers(Path(answers), corpus, split, seed)
            reasons = dict.fromkeys(("blind", "swapped", "consistency"), _ONLY_PREDICTIONS) if len(given) == 1 else {}
        else:
            from unprior.answering.models import ask_model, label_of, photos_for

            if not folders:
                raise UserError("A model needs the photos. Name their folder, zip or Parquet file with --photos.")
            photo_index = photos_for(corpus, asked, folders, opened.cache)
            if probes:
                return {"out": str(probes), "probes": files.write_probes(Path(probes), corpus, asked, photo_index)}
            given = ask_model(model, corpus, asked, photo_index, opened.cache, device, fresh)
        found = audit_model(corpus, asked, given, partial(VqaScorer, always_normalise=True))
        label = str(answers) if answers else label_of(model)
        found = _finished(found, reasons, subject=label, split=split, blind_is="a grey photo", note=chosen.remarks)
        save_audit(opened, chosen.stages, found)
        return found
