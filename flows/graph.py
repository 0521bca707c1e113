"""The stage graph of each task."""

from collections.abc import Iterable, Mapping

from unprior.flows.ddg_stages import ParaphrasesStage, RegionsStage, TeacherStage, TranslationsStage
from unprior.flows.input_stages import FeaturesStage, QuestionsStage, SplitStage, VectorsStage
from unprior.flows.stage import Stage

_INPUTS = (QuestionsStage, SplitStage, FeaturesStage, VectorsStage)
GRAPHS: dict[str, tuple[type[Stage], ...]] = {
    "vqa": (*_INPUTS, TranslationsStage, ParaphrasesStage, TeacherStage, RegionsStage),
}
"""Each stage comes after its inputs."""


def with_inputs(names: Iterable[str], stages: Mapping[str, Stage]) -> list[str]:
    """`names` and all that they need, in the order of building."""
    needed = set(names)
    for name in reversed(list(stages)):
        if name in needed:
            needed.update(stages[name].inputs)
    return [name for name in stages if name in needed]
