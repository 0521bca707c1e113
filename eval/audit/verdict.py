"""An audit in two or three plain sentences. A claim needs its whole 95% interval behind it."""

from unprior.eval.audit.intervals import Estimate, Resampled

_CLEARLY = 10
"""Points. Questions whose answer is the usual one are a little easier or harder for any model."""
_STEADY = 90


def _points(difference: Estimate) -> str:
    return f"{difference.mean:.1f} points, {difference.low:.1f} to {difference.high:.1f}"


def _looking(measures: Resampled) -> str:
    gain, unchanged = measures.of("accuracy", less="swapped"), measures.of("unchanged")
    if not gain or not unchanged:
        return "Whether it looks at the image is unknown, since it was not asked with another."
    stays = f"{unchanged.mean:.0f}% of its answers stay the same with another"
    if gain.low > 0:
        return f"It looks at the image: the right one is worth {_points(gain)}, and {stays}."
    if unchanged.mean == 100:
        return "It does not look at the image: every answer stays the same with another."
    return f"Nothing shows that it looks at the image: the right one is worth {_points(gain)}, and {stays}."


def _prior(measures: Resampled) -> str:
    usual, unusual, lean = measures.of("usual"), measures.of("unusual"), measures.of("usual", less="unusual")
    follows, looks = measures.of("follows"), measures.of("accuracy", less="swapped")
    if not follows:
        return "The dataset has no training questions, so there is no prior to hold it against."
    agrees = f"It gives the training prior's answer to {follows.mean:.0f}% of the questions"
    if not (usual and unusual and lean):
        beats = measures.of("accuracy", less="prior")
        if beats and beats.low > 0 and follows.high < _CLEARLY and looks and looks.low <= 0:
            return f"{agrees}: it has inverted its prior, which a shifted split rewards."
        return f"{agrees}."
    figures = f"it scores {usual.mean:.0f} where the training prior's answer is right, and {unusual.mean:.0f} elsewhere"
    if lean.high < 0 and lean.mean < -_CLEARLY:
        return f"It has inverted its prior, which a shifted split rewards: {figures}."
    if lean.low > 0 and lean.mean > _CLEARLY:
        return f"It leans on the prior: {figures}."
    return f"No clear lean towards the prior shows: {figures}."


def verdict(measures: Resampled) -> str:
    sentences = [_looking(measures), _prior(measures)]
    if (steady := measures.of("consistency")) and steady.high < _STEADY:
        sentences.append(f"Rewording a question changes {100 - steady.mean:.0f}% of its answers.")
    return " ".join(sentences)
