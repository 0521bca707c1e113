"""A vision-language model of the hub as a function of photos and questions."""

from typing import Any, NamedTuple

from PIL.Image import Image

from unprior.answering import pretrained
from unprior.answering.prompts import prompt_for
from unprior.augment.hub import ModelFiles


class _OpenedRequest(NamedTuple):
    photo: Image
    prompt: str

    def picture(self) -> Image:
        return self.photo


class Pretrained(pretrained.Pretrained):
    def __init__(self, model: ModelFiles, device: str = "auto") -> None:
        super().__init__(model, device)
        self.load()

    def __call__(self, photos: list[Image], questions: list[str]) -> list[str]:
        prompts = [prompt_for(question, templates=self.templates) for question in questions]
        requests: list[Any] = [_OpenedRequest(*pair) for pair in zip(photos, prompts, strict=True)]
        return self.reply(requests)
