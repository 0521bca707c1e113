"""A method of one's own: with blank regions, the model should have no favourite answer.

unprior train demo --method blind_penalty:BlindPenalty --set train.penalty=0.5
"""

from dataclasses import replace

from unprior import Batch, Losses, Method, MethodSettings, Model


class BlindPenalty(Method):
    class Settings(MethodSettings, frozen=True):
        penalty: float = 1.0

    def forward(self, model: Model, batch: Batch, epoch: int) -> Losses:
        losses = model.losses(model(batch.images, batch.questions), batch)
        blind = model(replace(batch.images, regions=0 * batch.images.regions), batch.questions)
        guessed = (blind.logits.softmax(dim=1) * batch.targets).sum(dim=1).mean()
        return losses | {"blind": self.settings.penalty * guessed}
