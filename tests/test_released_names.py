"""What each release offered is still there. tests/released/ has a list taken from each."""

import inspect
import runpy
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

import unprior
from unprior.moves import MOVED

LISTS = Path(__file__).parent / "released"
take_list = SimpleNamespace(**runpy.run_path(str(LISTS / "take_list.py")))
REACHED_FROM_THE_MANUAL = {
    "store.corpus:Corpus",
    "store.questions:Questions",
    "store.features:Features",
    "train.examples:Examples",
    "train.examples:TrainingExamples",
    "train.settings:ComponentSettings",
    "augment.paraphrases:Paraphrase",
    "augment.paraphrases.choice:Paraphrase",
}
"""A program never imports these, but is handed them or inherits from them."""
GONE_CONSTANTS = {
    *("DRAWS", "FOREIGN_WORDS", "GALLERY", "HOW_MANY", "LASTING", "QUESTIONS_IN_A_SHARD", "ROUTES", "SHARD_SIZE"),
    *("COLOURS", "SHAPES", "YES_NO", "Ask", "Offers", "T", "Terms", "Trainings"),
}
"""Constants and aliases of types that some module has lost, with the code that used them."""


@pytest.fixture(params=sorted(LISTS.glob("*.txt")), ids=lambda path: path.stem)
def released(request):
    """Gives a release's names of some kinds, each with what it accepted."""
    lines = [line.split() for line in request.param.read_text("utf-8").splitlines()]

    def of_kinds(*kinds):
        names = {name: accepted for kind, name, *accepted in lines if kind in kinds}
        assert names
        return names

    return of_kinds


def exported(released):
    return {place for places in released("export").values() for place in places}


def today(name):
    """What a released name gives now, or None."""
    try:
        return resolve_name(f"unprior.{name}")
    except (ImportError, AttributeError):
        return None


def refusal(function, parameters, is_method=False):
    """Why `function` does not take every call that those parameters allowed, or None."""
    signature = inspect.signature(function)
    stars = [place for place, name in enumerate(parameters) if name.startswith("*")]
    positional = [name.rstrip("=") for name in parameters[: min(stars, default=None)]]
    named = [name for name in parameters if not name.startswith("*")]
    every = {name.rstrip("="): name.rstrip("=") for name in named}
    required = {name: name for name in named if not name.endswith("=")}
    instance = ["self"] if is_method else []
    try:
        signature.bind(*instance, **every)
        signature.bind(*instance, **required)
        bound = signature.bind_partial(*instance, *positional).arguments
    except TypeError as error:
        return str(error)
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if any(name.startswith("**") for name in parameters) and inspect.Parameter.VAR_KEYWORD not in kinds:
        return "it takes no further keywords"
    if any(bound.get(name) != name for name in positional if name in signature.parameters):
        return "the order has changed"
    return None


@cache
def attributes_in(module):
    source = Path(inspect.getfile(module)).read_text("utf-8")
    return {line[1] for line in take_list.definitions_in(module.__name__, source) if line[0] == "attribute"}


def has_attribute(kind, name):
    """Whether the class has it, or it or one of its bases gives it to `self`."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("unprior.")]
    return hasattr(kind, name) or any(
        f"{base.__module__}:{base.__name__}.{name}" in attributes_in(inspect.getmodule(base)) for base in ours
    )


def test_every_released_module_imports(released):
    for module in released("module"):
        import_module(f"unprior.{module}")


def test_every_released_function_and_class_imports_from_where_it_was(released):
    assert [name for name in released("function") if not callable(today(name))] == []
    assert [name for name in released("class") if not inspect.isclass(today(name))] == []


def test_every_released_constant_that_still_exists_imports_from_where_it_was(released):
    places = [name.split(":") for name in released("constant")]
    lacking = [(module, name) for module, name in places if not hasattr(import_module(f"unprior.{module}"), name)]
    assert [(module, name) for module, name in lacking if name not in GONE_CONSTANTS] == []


def test_an_adapter_takes_every_parameter_of_what_it_stands_for(released):
    refusals = {
        name: refusal(today(name), parameters)
        for name, parameters in released("function", "class").items()
        if today(name).__module__.startswith("unprior.released.")
    }
    assert refusals
    assert {name: why for name, why in refusals.items() if why} == {}


def test_every_name_that_the_package_exported_is_the_same_as_in_its_old_module(released):
    for name, places in released("export").items():
        assert name in unprior.__all__
        assert all(unprior.__getattr__(name) is today(place) for place in places)


def test_the_exported_functions_and_classes_take_every_released_parameter(released):
    parameters = released("function", "class")
    refusals = {name: refusal(today(name), parameters[name]) for name in exported(released) if parameters[name]}
    assert {name: why for name, why in refusals.items() if why} == {}


def test_the_classes_of_the_manual_keep_their_methods_and_attributes(released):
    classes = exported(released) | REACHED_FROM_THE_MANUAL
    faults = {}
    for member, parameters in released("method").items():
        owner, _, name = member.rpartition(".")
        if owner in classes:
            method = today(member)
            is_method = inspect.isfunction(inspect.getattr_static(today(owner), name, None))
            faults[member] = refusal(method, parameters, is_method) if method else "gone"
    for member in released("attribute"):
        owner, _, name = member.rpartition(".")
        if owner in classes and not has_attribute(today(owner), name):
            faults[member] = "gone"
    assert {member: why for member, why in faults.items() if why} == {}


def test_every_released_command_takes_its_arguments_and_flags(released):
    now = {name: accepted for _, name, *accepted in take_list.commands()}
    for name, accepted in released("command").items():
        by_position = [argument for argument in accepted if not argument.startswith("-")]
        assert now[name][: len(by_position)] == by_position, name
        assert set(accepted) <= set(now[name]), name


def test_every_released_recipe_and_key_is_known_with_its_choices(released):
    now = {name: set(choices) for _, name, *choices in take_list.recipes()}
    keys = released("recipes", "key")
    assert [name for name in keys if name not in now] == []
    assert [name for name, choices in keys.items() if now[name] and not set(choices) <= now[name]] == []


def test_every_line_of_the_table_gives_its_successor():
    for module, places in MOVED.items():
        for name, (new_module, new_name) in places.items():
            assert getattr(import_module(module), name) is getattr(import_module(new_module), new_name)


def test_an_old_module_serves_every_form_of_import_and_invents_nothing():
    names = {}
    exec("from unprior.store.errors import *\nfrom unprior import asking\nimport unprior.api", names)
    exec("from unprior.api import *", names)
    assert names["UserError"] is unprior.UserError
    assert names["asking"].load_run is unprior.load_run
    assert names["unprior"].api.open_dataset is unprior.open_dataset
    assert names["ddg_loss"] is unprior.ddg_loss
    assert not hasattr(names["asking"], "nothing_of_the_kind")
    with pytest.raises(ModuleNotFoundError):
        import_module("unprior.asking.nothing_of_the_kind")


def test_importing_an_old_module_loads_no_library():
    program = "import sys, unprior.asking, unprior.api; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "unprior.asking" in loaded
    assert not {"numpy", "torch", "msgspec", "unprior.released"} & set(loaded)
