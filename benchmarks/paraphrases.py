"""How many real questions get a changed paraphrase, and how many of those keep their answer.

    python benchmarks/paraphrases.py DATA WORK

DATA holds vqa2/. The guard and the synonym lists were developed on the first 3,000 questions of this script's shuffle;
it measures the next 2,000. The 200 pairs to be judged are written to WORK/sample.tsv.
"""

import argparse
import csv
import gzip
import json
import random
from collections import Counter
from pathlib import Path

from unprior.eval.text import words
from unprior.flows.augment import augment
from unprior.flows.recipe import load_recipe
from unprior.listing import rows
from unprior.store.store import Store
from unprior.userio.files import digest

LABELS = Path(__file__).with_name("paraphrase_labels.json")
RECIPE = """extends = "vqa"
questions.train = ["questions.jsonl"]
split = { scheme = "given", val = 0 }
translations.models = "t5"
"""
_SLIGHT = {"colour": "color", "colours": "colors", "which": "what", "'s": "is", "it": "this", "that": "this"}


def is_slight(row: dict[str, str]) -> bool:
    """Whether only a spelling, a contraction, "which" or a pointing word changed."""
    before, after = ([_SLIGHT.get(word, word) for word in words(row[key])] for key in ("question", "paraphrase"))
    return before == after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    with gzip.open(arguments.data / "vqa2" / "v2_OpenEnded_mscoco_train2014_questions.json.gz") as file:
        questions = json.load(file)["questions"]
    random.Random(123).shuffle(questions)
    arguments.work.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps(question | {"answer": "unused"}) for question in questions[3000:5000]]
    (arguments.work / "questions.jsonl").write_text("\n".join(lines))
    (arguments.work / "sample.toml").write_text(RECIPE)
    store = Store(arguments.work / "artifacts")
    augment(load_recipe(arguments.work / "sample.toml"), store)

    found = list(rows(store, store.dataset("sample")))
    changed = [row for row in found if row["route"] != "unchanged"]
    print(f"changed: {len(changed) / len(found):.1%}; slight changes: {sum(map(is_slight, changed)) / len(found):.1%}")
    print("routes:", {route: f"{n / len(found):.1%}" for route, n in Counter(row["route"] for row in found).items()})
    print(f"mean similarity of the changed: {sum(row['similarity'] for row in changed) / len(changed):.3f}")

    sample = {
        digest([row["question"], row["paraphrase"], row["question_id"]]): row
        for row in random.Random(0).sample(changed, 200)
    }
    with (arguments.work / "sample.tsv").open("w", newline="") as out:
        csv.writer(out, delimiter="\t").writerows(
            [key, row["question"], row["paraphrase"]] for key, row in sample.items()
        )
    labels = json.loads(LABELS.read_text())["keeps_the_answer"] if LABELS.exists() else {}
    judged = [labels[key] for key in sample if key in labels]
    print(
        f"keep the original's answer (model-labelled): {sum(judged)} of {len(judged)}; unlabelled: {200 - len(judged)}"
    )


if __name__ == "__main__":
    main()
