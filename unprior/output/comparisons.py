"""What `compare` prints."""

from unprior.eval.comparison import ALL, Comparison
from unprior.eval.gains import GAIN, NEEDS_IMAGE, answer_types, cells_of
from unprior.output.printing import print_table
from unprior.output.tabulating import printable


def _about_the_image(comparison: Comparison) -> str:
    gain, needs_image = comparison.gain[ALL], comparison.needs_image[ALL]
    if needs_image.is_above(0):
        return f"The right image is worth {needs_image.mean:.2f} points more to it than to the other."
    if needs_image.is_below(0):
        return f"The right image is worth {-needs_image.mean:.2f} points less to it than to the other."
    if gain.is_above(0):
        return "Nothing shows that the gain comes from looking: it may be there with the wrong image too."
    return "Nothing shows that either makes more of the image."


def verdict_of(comparison: Comparison) -> str:
    """Say in a sentence or two whether there is a gain, and whether it comes from looking."""
    gain = comparison.gain[ALL]
    if gain.interval is None:
        outcome = "too few to tell"
    elif gain.is_above(0):
        outcome = "a gain"
    elif gain.is_below(0):
        outcome = "a loss"
    else:
        outcome = "within the noise"
    sentence = f"{comparison.accuracy:.2f} against {comparison.against:.2f} on {gain.questions:,} questions: {outcome}."
    return f"{sentence} {_about_the_image(comparison)}" if comparison.needs_image else sentence


def print_comparison(comparison: Comparison) -> None:
    rows = [(kind, comparison.gain[kind].questions, *cells_of(comparison, kind)) for kind in answer_types(comparison)]
    print_table(("answers", "questions", GAIN, NEEDS_IMAGE), rows)
    print(f"\n{verdict_of(comparison)}")
    if comparison.not_swapped:
        print(printable(f"The part that needs the image is left out: {comparison.left_out()['needs_image']}."))
    if min(comparison.runs) < 2:
        print("With one model on a side, the interval leaves out how much another seed would change.")
