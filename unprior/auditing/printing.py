"""Audits as tables."""

from collections.abc import Sequence

from unprior.eval.audit.model import MEASURES
from unprior.output.printing import print_table, print_title
from unprior.output.tabulating import printable
from unprior.userio.settings import Table

_GUESSES = {"by_type": "its type (its first words)", "by_text": "its whole text", "by_words": "the surest shortcut"}


def side_by_side(audits: Sequence[Table]) -> list[list[str]]:
    def cell(audit: Table, name: str) -> str:
        return (
            "-" if audit[name] is None else "{:.1f} ({:.1f} to {:.1f})".format(audit[name], *audit["intervals"][name])
        )

    return [
        ["", "split", "questions", *MEASURES.values()],
        *(
            [one["subject"], one["split"], f"{one['questions']:,}", *(cell(one, name) for name in MEASURES)]
            for one in audits
        ),
    ]


def _print_dataset(found: Table) -> None:
    split = found["split"]
    rows = [(label, found["question_only"][name], *found["intervals"][name]) for name, label in _GUESSES.items()]
    print_table(("the question alone, by", "accuracy", "95% from", "to"), rows)
    if rules := found["rules"]:
        print()
        print_table(
            ("a question with", "is answered", "in train", "right, %", f"in {split}", "right, %"),
            [
                (" + ".join(one["words"]), *map(one.get, ("answer", "support", "train", "test_support", "test")))
                for one in rules
            ],
        )
    print(
        f"\n{found['counterexamples']:,} questions are counterexamples: shortcuts match them, and none is right."
        f"\nThe priors shift by {found['shift']:.1f}%: within a question type, that share of the answers would have to "
        "change to match train's, beyond chance."
        f"\nTrain has {found['shared_images']:,} of the {found['images']:,} images, the text of "
        f"{found['shared_texts']:,} questions, and {found['shared_questions']:,} questions with their image too."
    )


def print_audit(found: Table) -> None:
    if "probes" in found:
        print(
            f"Wrote {found['probes']:,} probes to {found['out']}. Answer each line of probes.jsonl, save a table of "
            "question_id and answer,\nand give it to `unprior audit DATASET --answers FILE`."
        )
        return
    print_title(f"Audit of {found['subject']}, on {found['questions']:,} questions of {found['split']}", found["note"])
    if "rules" in found:
        return _print_dataset(found)
    labels = MEASURES | {"blind": f"blind ({found['blind_is']})"}
    rows = [(labels[name], found[name], *ends, found["counts"][name]) for name, ends in found["intervals"].items()]
    print_table(("", "percent", "95% from", "to", "questions"), rows)
    reasons: dict[str, list[str]] = {}
    for name, reason in found["left_out"].items():
        reasons.setdefault(reason, []).append(name)
    print(
        "",
        *(printable(f"Left out: {', '.join(names)}: {why}.") for why, names in reasons.items()),
        found["verdict"],
        sep="\n",
    )
