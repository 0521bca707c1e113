"""Pretrained models and files: from a folder, or from the Hugging Face hub at a fixed revision."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unprior.userio.errors import UserError
from unprior.userio.files import write_bytes
from unprior.userio.progress import say
from unprior.userio.sources import folder_checksum

# Read by the Hugging Face libraries when they are imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # they name no model
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

NICKNAMES = {"siglip": "google/siglip-base-patch16-224"}
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm"]


@dataclass(frozen=True)
class ModelFiles:
    """A model: `name` is its folder or its name on the hub, and `revision` identifies its content."""

    name: str
    revision: str
    is_local: bool = False

    @classmethod
    def latest(cls, name: str, probe: str = "config.json", offline: bool = False) -> "ModelFiles":
        """The hub's current revision or, without a network, the one downloaded earlier. Fetches only `probe`."""
        from huggingface_hub import hf_hub_download

        with downloading(name):
            return cls(name, Path(hf_hub_download(name, probe, local_files_only=offline)).parent.name)

    @classmethod
    def named(cls, name: str) -> "ModelFiles":
        """A folder, or else the hub's latest."""
        if not (folder := Path(name)).is_dir():
            return cls.latest(name)
        return cls(name, folder_checksum(folder), is_local=True)

    def file(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if not try_to_load_from_cache(self.name, name, revision=self.revision):
            say(f"downloading {name} of {self.name}")
        with downloading(self.name):
            return Path(hf_hub_download(self.name, name, revision=self.revision))

    def folder(self) -> Path:
        """A folder that holds the model, downloaded if need be: safetensors weights where the hub has them."""
        if self.is_local:
            return Path(self.name)
        from huggingface_hub import constants, snapshot_download, try_to_load_from_cache

        # Another program may have fetched the weights without the tokenizer, so only our mark says that all is here.
        mark = Path(constants.HF_ASSETS_CACHE, "unprior", self.revision)
        for weights in ("model.safetensors", "pytorch_model.bin"):
            if isinstance(cached := try_to_load_from_cache(self.name, weights, revision=self.revision), str):
                with suppress(UserError, OSError), downloading(self.name):  # offline, what is here may well do
                    if not mark.exists():
                        snapshot_download(self.name, revision=self.revision, allow_patterns=_SMALL_FILES)
                        write_bytes(mark, b"")
                return Path(cached).parent
        say(f"downloading {self.name}")
        with downloading(self.name):
            for patterns in (_SMALL_FILES, ["model*.safetensors"], ["pytorch_model*.bin"]):
                folder = Path(snapshot_download(self.name, revision=self.revision, allow_patterns=patterns))
                if any(folder.glob("model*.safetensors")):
                    break
        return folder


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is no local folder or file, and the Hugging Face hub did not give it: {cause}"
        ) from None


@contextmanager
def loading(model: ModelFiles) -> Iterator[Path]:
    """Yield the model's folder, keep the libraries quiet, and name the model if it does not load."""
    from transformers.utils import logging

    folder = model.folder()
    logging.disable_progress_bar()
    try:
        yield folder
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise UserError(f"The model {model.name} does not load: {str(error).strip().splitlines()[0]}") from error


def model_type(model: ModelFiles) -> str:
    with loading(model) as folder:
        return str(json.loads((folder / "config.json").read_text("utf-8"))["model_type"])


def load_weights(kind: Any, folder: Path, unused: str = "\0") -> Any:
    """A transformers model, which would otherwise fill the weights that its file lacks with random numbers."""
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    if lacking := [name for name in report["missing_keys"] if not name.startswith(unused)]:
        raise ValueError(f"its weights lack {min(lacking)}")
    return model
