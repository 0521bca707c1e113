"""A vision-language model through transformers: a chat model, or one that was built for VQA, as BLIP was."""

from collections.abc import Callable
from typing import Any

import torch
from PIL.Image import Image

from unprior.augment.hub import ModelFiles, load_weights, loading
from unprior.eval.text import SHORT_ANSWER
from unprior.train.devices import choose_device, choose_dtype

_MOST_TOKENS = 16


def _remembering(forward: Callable[..., Any]) -> Callable[..., Any]:
    """The questions on one photo come one after another, and its encoding is most of the work."""
    last: list[Any] = []

    def remembered(*arguments: Any, **options: Any) -> Any:
        pixels = arguments[0] if arguments else options["pixel_values"]
        if not last or not torch.equal(last[0], pixels):
            last[:] = pixels, forward(*arguments, **options)
        return type(last[1])(**last[1]) if isinstance(last[1], dict) else last[1]

    return remembered


class Pretrained:
    """It takes one question at a time: padding changes the answers of some of these models."""

    def __init__(self, model: ModelFiles, device: str = "auto") -> None:
        import transformers

        self._device = choose_device(device)
        self._dtype = choose_dtype("auto", self._device)
        with loading(model) as folder:
            names = transformers.AutoConfig.from_pretrained(folder).architectures or ()
            is_for_vqa = any(name.endswith("ForQuestionAnswering") for name in names)
            kind = (
                transformers.AutoModelForVisualQuestionAnswering
                if is_for_vqa
                else transformers.AutoModelForImageTextToText
            )
            self._model = load_weights(kind, folder).eval().to(self._device, self._dtype)
            self._processor = transformers.AutoProcessor.from_pretrained(folder)
        if tower := getattr(self._model.base_model, "vision_model", None):
            tower.forward = _remembering(tower.forward)

    def _inputs(self, photo: Image, question: str) -> Any:
        options: dict[str, Any] = {"return_tensors": "pt"}
        tile = getattr(self._processor.image_processor, "max_image_size", None)
        if tile and max(photo.size) <= tile["longest_edge"]:  # tiles of an enlarged photo show nothing more
            options["do_image_splitting"] = False
        if self._processor.chat_template:
            turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question + SHORT_ANSWER}]}
            question = self._processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
        return self._processor(images=[photo], text=[question], **options).to(self._device, self._dtype)

    @torch.inference_mode()
    def _answer(self, photo: Image, question: str) -> str:
        inputs = self._inputs(photo, question)
        if not hasattr(self._model, "generate"):
            return str(self._model.config.id2label[int(self._model(**inputs).logits.argmax())])
        (ids,), (prompt,) = (
            self._model.generate(**inputs, max_new_tokens=_MOST_TOKENS, do_sample=False),
            inputs.input_ids,
        )
        own = ids[len(prompt) :] if torch.equal(ids[: len(prompt)], prompt) else ids
        return str(self._processor.decode(own, skip_special_tokens=True)).strip()

    def __call__(self, photos: list[Image], questions: list[str]) -> list[str]:
        return list(map(self._answer, photos, questions))
