"""RUBi (Cadène et al. 2019): a question-only branch takes up the prior, so that the model need not."""

from torch import nn

from unprior.store.errors import UserError
from unprior.train.batches import Batch
from unprior.train.examples import TrainingExamples
from unprior.train.methods.base import Method
from unprior.train.models.base import Losses, Model, Output
from unprior.train.models.layers import mlp


class Rubi(Method):
    def setup(self, examples: TrainingExamples, output: Output) -> None:
        if output.question is None or output.value is not None:
            raise UserError("rubi needs a classifier that encodes the question, such as updn or rcn.")
        width, answers = output.question.shape[1], output.logits.shape[1]
        self.branch = nn.Sequential(mlp(width, width, width), nn.Linear(width, answers))
        self.classifier = nn.Linear(answers, answers)

    def forward(self, model: Model, batch: Batch, epoch: int) -> Losses:
        output = model(batch.images, batch.questions)
        m = self.branch(output.question.detach())
        losses = model.losses(output._replace(logits=output.logits * m.sigmoid()), batch)
        return losses | {"question": sum(model.losses(Output(self.classifier(m)), batch).values(), m.new_zeros(()))}
