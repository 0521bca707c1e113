"""The stage graph of each task."""

from collections.abc import Iterable, Mapping

from unprior.augment.features.stage import FeaturesStage
from unprior.augment.paraphrases.stage import ParaphrasesStage
from unprior.augment.paraphrases.translations import TranslationsStage
from unprior.augment.questions.stage import CountQuestionsStage, QuestionsStage
from unprior.augment.ranking.ranking import RegionsStage
from unprior.augment.ranking.teacher import TeacherStage
from unprior.augment.splits.stage import CountSplitStage, SplitStage
from unprior.augment.stage import Stage
from unprior.augment.text.sentences import SentencesStage
from unprior.augment.text.skipthought import SkipThoughtStage
from unprior.augment.text.vectors import VectorsStage

GRAPHS: dict[str, tuple[type[Stage], ...]] = {
    "vqa": (
        *(QuestionsStage, SplitStage, FeaturesStage, VectorsStage, SentencesStage),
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
