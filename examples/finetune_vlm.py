"""Fine-tune a pretrained vision-language model on a dataset's positive samples with LoRA, and audit it.

pip install trl peft
python examples/finetune_vlm.py DATASET PHOTOS [--model HuggingFaceTB/SmolVLM-256M-Instruct] [--steps 500]
"""

import argparse
import os
from pathlib import Path

# Both libraries report their use unless told not to, and read these when they are imported.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")

import datasets
import torch
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import unprior
from unprior import cli
from unprior.eval.text import SHORT_ANSWER


def ask_briefly(row: dict) -> dict:
    """As the audit asks."""
    row["prompt"][0]["content"][1]["text"] += SHORT_ANSWER
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("photos")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--limit", type=int, default=300, help="questions in each audit")
    parser.add_argument("--out", type=Path, default=Path("finetuned"))
    given = parser.parse_args()

    samples, tuned = str(given.out / "samples"), str(given.out / "model")
    if status := cli.run(["export", given.dataset, samples, "--format=trl", "--split=train", "--photos", given.photos]):
        raise SystemExit(status)
    has_gpu = torch.cuda.is_available()
    trainer = SFTTrainer(
        given.model,
        SFTConfig(tuned, max_steps=given.steps, learning_rate=1e-4, max_length=None, report_to="none", bf16=has_gpu),
        train_dataset=datasets.load_dataset(samples, split="train").map(ask_briefly),
        peft_config=LoraConfig(r=8, target_modules=["q_proj", "v_proj"]),
    )
    trainer.train()
    trainer.model.merge_and_unload().save_pretrained(tuned)
    trainer.processing_class.save_pretrained(tuned)
    for model in (given.model, tuned):
        found = unprior.audit(given.dataset, model=model, photos=given.photos, limit=given.limit)
        print(f"{model}: {found['accuracy']:.1f}, and {found['swapped']:.1f} with another image. {found['verdict']}")


if __name__ == "__main__":
    main()
