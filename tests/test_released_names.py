"""What a release offered still imports from where it was."""

from pkgutil import resolve_name

import pytest

import unprior
from unprior.moves import MOVED

RELEASED = """open_dataset QuestionDataset ddg_loss paraphrase load_run Run Answer Sizes UserError Batch Images Texts
Method MethodSettings Losses Model Output RecurrentEncoder ModelSettings"""


def test_every_released_name_is_still_offered():
    assert set(RELEASED.split()) <= {name for name in unprior.__all__ if getattr(unprior, name)}


@pytest.mark.parametrize("old", MOVED)
def test_an_old_module_gives_its_successors_own_objects(old):
    module = resolve_name(f"{old}:")
    for new in map(resolve_name, (f"{name}:" for name in MOVED[old])):
        own = {name: one for name, one in vars(new).items() if getattr(one, "__module__", None) == new.__name__}
        assert all(getattr(module, name) is one for name, one in own.items())
    assert not hasattr(module, "nothing_of_the_kind")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("store.errors:UserError", "userio.errors:UserError"),
        ("augment.hub:Pretrained", "augment.hub:ModelFiles"),
        ("augment.layouts.base:Record", "augment.features.layouts.base:Slot"),
        ("augment.readers.tables:Columns", "userio.tables:ColumnFinder"),
        ("export.samples:Columns", "export.samples:SplitTable"),
        ("eval.official:Answer", "eval.official:GivenAnswer"),
        ("augment.features:FeatureSettings", "augment.features.settings:FeatureSettings"),
        ("flows.ddg_stages:TeacherStage", "augment.regions.teacher:TeacherStage"),
    ],
)
def test_a_renamed_class_is_found_under_its_old_name(old, new):
    assert resolve_name(f"unprior.{old}") is resolve_name(f"unprior.{new}")
