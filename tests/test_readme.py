"""The README's commands, on small data. `make` only prints each command, which then runs in this process."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from farms import write_farms

pytestmark = pytest.mark.slow


def blocks(root, title, language):
    section = (root / "README.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, flags=re.DOTALL))


def commands(root, title, stand_ins):
    """Give the arguments of each `unprior` command that a section runs, with small stand-ins for what it names."""
    for line in blocks(root, title, "sh").splitlines():
        for name, stand_in in stand_ins.items():
            line = line.replace(name, stand_in)
        words = shlex.split(line, comments=True)
        if words[0] == "make":
            made = subprocess.run(
                ["make", "--dry-run", "--silent", *words[1:]], cwd=root, capture_output=True, text=True, check=True
            )
            words = shlex.split(made.stdout.replace("\\\n", " ").splitlines()[-1])
        assert Path(words[0]).name == "unprior"
        yield words[1:]


def run_section(root, unprior, title, stand_ins=None):
    return [unprior.text(*arguments) for arguments in commands(root, title, stand_ins or {})]


def test_training_on_boxes(root, unprior, empty_folder):
    title = "Train a model that looks"
    write_farms(empty_folder, count=80)
    shutil.move("train.csv", "questions.csv")
    Path("mine.toml").write_text(blocks(root, title, "toml"))
    _, trained = run_section(root, unprior, title, {"make train": "make train SET=train.epochs=1"})
    assert "with another image" in trained
    assert len(list(Path("runs", "mine").glob("tally-poe-*"))) == 1


def test_building_and_sharing(root, unprior, project):
    title, team = "Build the papers' data once, and share it", project / "team"
    stand_ins = {"RECIPE=vqacp2": "RECIPE=tiny.toml", "vqacp2": "tiny", "s3://team/unprior": str(team)}
    augment, push, *on_another_machine = commands(root, title, stand_ins)
    unprior.text(*augment)
    unprior.text(*push)
    shutil.rmtree("artifacts")
    _, trained, scored = (unprior.text(*arguments) for arguments in on_another_machine)
    assert re.search(r"test, epoch \d+ \(kept\) +(\S+)", trained)[1] == re.search(r"test +(\S+)", scored)[1]
    assert len(list(Path("runs", "tiny").glob("updn-ddg-*"))) == 1


def test_auditing_a_model(root, unprior, photo_project):
    shutil.copy("test.csv", "questions.csv")
    stand_ins = {"HuggingFaceTB/SmolVLM-256M-Instruct": "known_models:looks"}
    (audited,) = run_section(root, unprior, "Audit a model", stand_ins)
    assert "It looks at the image" in audited


def test_cleaning_a_benchmark(root, unprior, empty_folder):
    rows = [
        f"{animal}{number}.jpg,Is there a {animal}?,{usual if number % 10 else rare}"
        for animal, usual, rare in (("dog", "yes", "no"), ("cat", "no", "yes"))
        for number in range(150)
    ]
    Path("questions.csv").write_text("\n".join(["image,question,answer", *rows]))
    audited, _ = run_section(root, unprior, "Clean a benchmark")
    assert "These questions can be guessed" in audited
    assert 30 < len(Path("clean.csv").read_text().splitlines()) < 150
