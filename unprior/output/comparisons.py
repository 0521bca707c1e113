"""What `compare` prints."""

from typing import TYPE_CHECKING

from unprior.output.printing import print_table

if TYPE_CHECKING:
    from unprior.eval.comparison import Comparison


def print_comparison(found: "Comparison") -> None:
    rows = {"all": (found.difference, found.interval)}
    rows |= {kind: (one, found.intervals_by_answer_type[kind]) for kind, one in found.by_answer_type.items()}
    print_table(("answers", "difference", "95% from", "to"), [(kind, one, *ends) for kind, (one, ends) in rows.items()])
    low, high = found.interval
    verdict = "a gain" if low > 0 else "a loss" if high < 0 else "within the noise"
    print(f"\n{found.accuracy:.2f} against {found.against:.2f} on {found.questions:,} questions: {verdict}.")
    if min(found.runs) < 2:
        print("With one run on a side, the interval leaves out how much a seed changes. Train more seeds.")
