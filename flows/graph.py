"""The stage graph of each task."""

from collections.abc import Iterable, Mapping

from unprior.flows.count_stages import CountQuestionsStage, CountSplitStage, SentencesStage, SkipThoughtStage
from unprior.flows.ddg_stages import ParaphrasesStage, RegionsStage, TeacherStage, TranslationsStage
from unprior.flows.input_stages import FeaturesStage, QuestionsStage, SplitStage, VectorsStage
from unprior.flows.stage import Stage

GRAPHS: dict[str, tuple[type[Stage], ...]] = {
    "vqa": (
        *(QuestionsStage, SplitStage, FeaturesStage, VectorsStage),
        *(TranslationsStage, ParaphrasesStage, TeacherStage, RegionsStage),
    ),
    "count": (CountQuestionsStage, CountSplitStage, FeaturesStage, VectorsStage, SentencesStage, SkipThoughtStage),
}
"""Each stage comes after its inputs."""


def with_inputs(names: Iterable[str], stages: Mapping[str, Stage]) -> list[str]:
    """`names` and all that they need, in the order of building."""
    needed = set(names)
    for name in reversed(list(stages)):
        if name in needed:
            needed.update(stages[name].inputs)
    return [name for name in stages if name in needed]
