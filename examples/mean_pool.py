"""A backbone of one's own: no attention, only the mean of the regions.

unprior train demo --model mean_pool:MeanPool --set train.depth=3
"""

from torch import nn

from unprior import Images, Model, ModelSettings, Output, RecurrentEncoder, Sizes, Texts


class MeanPool(Model):
    class Settings(ModelSettings, frozen=True):
        hidden: int = 512
        depth: int = 2

    def __init__(self, settings: Settings, sizes: Sizes) -> None:
        super().__init__()
        width = settings.hidden
        self.encoder = RecurrentEncoder(nn.GRU, sizes, width, dropout=0.1)
        self.region = nn.Linear(sizes.region_width, width)
        self.mix = nn.Sequential(
            *(part for _ in range(settings.depth) for part in (nn.Linear(width, width), nn.ReLU()))
        )
        self.classifier = nn.Linear(width, sizes.answers)

    def forward(self, images: Images, questions: Texts) -> Output:
        question = self.encoder(questions)
        mixed = self.mix(self.region(images.regions) * question[:, None])
        weights = images.mask / images.mask.sum(dim=1, keepdim=True).clamp(min=1)  # an image may have no region
        joint = (weights[..., None] * mixed).sum(dim=1)
        return Output(self.classifier(joint), region_scores=weights, question=question, joint=joint)
