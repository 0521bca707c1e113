"""Audit a vision-language model, fine-tune it on a dataset's training samples with LoRA, and audit it again.

pip install trl peft
python examples/finetune_vlm.py DATASET [PHOTOS] [--model HuggingFaceTB/SmolVLM-256M-Instruct] [--steps 500]

docs/finetuning.md explains each step.
"""

import argparse
import os
from pathlib import Path

# Both libraries report their use unless told not to, and read these when they are imported.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")

import datasets
import torch
from peft import LoraConfig
from transformers import AutoProcessor
from trl import SFTConfig, SFTTrainer

from unprior import cli


def unprior(*arguments: object) -> None:
    """Run one command, as a shell would, and stop if it fails."""
    words = [str(argument) for argument in arguments]
    print("\n$ unprior", *words, flush=True)
    status = cli.run(words)
    if status:
        raise SystemExit(status)


def fine_tune(given: argparse.Namespace, samples: Path, tuned: Path) -> None:
    has_gpu = torch.cuda.is_available()
    processor = AutoProcessor.from_pretrained(given.model)
    if given.no_tiles:
        processor.image_processor.do_image_splitting = False
    settings = SFTConfig(
        str(tuned),
        max_steps=given.steps,
        per_device_train_batch_size=given.batch_size,
        learning_rate=given.lr,
        max_length=None,  # the default, 1,024, is filled by a photo's tokens, and cuts off the answer
        bf16=has_gpu,
        gradient_checkpointing=has_gpu,
        save_strategy="no",
        report_to="none",
    )
    trainer = SFTTrainer(
        given.model,
        settings,
        train_dataset=datasets.load_dataset(str(samples), split="train"),
        processing_class=processor,
        peft_config=LoraConfig(r=8, target_modules=["q_proj", "v_proj"], exclude_modules=".*vision.*"),
    )
    trainer.train()
    trainer.model.merge_and_unload().save_pretrained(tuned)
    processor.save_pretrained(tuned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("photos", nargs="*", help="by default those that the dataset was built from")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--no-tiles", action="store_true", help="for small photos: show each whole, as the audit does")
    parser.add_argument("--limit", type=int, default=300, help="questions in each audit")
    parser.add_argument("--out", type=Path, default=Path("finetuned"))
    given = parser.parse_args()

    samples, tuned, before, after = (given.out / name for name in ("samples", "model", "before.csv", "after.csv"))
    photos = [f"--photos={folder}" for folder in given.photos]
    audit = ("audit", given.dataset, *photos, "--limit", given.limit)
    unprior(*audit, "--model", given.model, "--save", before)
    unprior("export", given.dataset, samples, *photos, "--format=trl", "--split=train")
    fine_tune(given, samples, tuned)
    unprior(*audit, "--model", tuned, "--save", after)
    unprior("compare", after, "--against", before, "--annotations", given.dataset)


if __name__ == "__main__":
    main()
