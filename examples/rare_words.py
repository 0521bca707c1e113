"""A stage of one's own, and a method that reads its column: questions with rare words count for more.

unprior augment examples/rare_words.toml --data demo-data/vqa
unprior train rare_words --method rare_words:FavourRare
"""

from collections import Counter

from torch.nn.functional import binary_cross_entropy_with_logits

from unprior import Batch, ColumnStage, Losses, Method, MethodSettings, Model, StageSettings


class Rarity(ColumnStage):
    columns = {"word": "label", "weight": "number"}
    training_only = True

    class Settings(StageSettings, frozen=True):
        power: float = 0.5

    def __init__(self, settings, corpus):
        super().__init__(settings, corpus)
        self.counts = Counter(" ".join(corpus.questions.question[corpus.rows("train")]).lower().split())

    def compute(self, rows):
        texts = self.corpus.questions.question[rows]
        rarest = [min(text.lower().split(), key=self.counts.__getitem__) for text in texts]
        return {"word": rarest, "weight": [(1 + self.counts[word]) ** -self.settings.power for word in rarest]}


class FavourRare(Method):
    class Settings(MethodSettings, frozen=True):
        def reads(self, epochs: int) -> tuple[str, ...]:
            return ("rarity.weight",)

    def forward(self, model: Model, batch: Batch, epoch: int) -> Losses:
        logits, weight = model(batch.images, batch.questions).logits.float(), batch.columns["rarity.weight"]
        each = binary_cross_entropy_with_logits(logits, batch.targets, reduction="none").sum(dim=1)
        return {"vqa": (weight * each).sum() / weight.sum()}
