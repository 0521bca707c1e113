"""List what a checkout offers to programs: `python tests/released/take_list.py CHECKOUT > tests/released/COMMIT.txt`.

Each line has a kind, a name, and what that accepts. Among parameters, `x=` has a default, and those after `*` are
keywords only.
"""

import ast
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import msgspec


def is_public(name):
    return not name.startswith("_")


def parameters(function, skip=0):
    given = function.args
    positional = [argument.arg for argument in given.posonlyargs + given.args]
    required = len(positional) - len(given.defaults)
    names = (positional[:required] + [f"{name}=" for name in positional[required:]])[skip:]
    if given.vararg:
        names.append(f"*{given.vararg.arg}")
    elif given.kwonlyargs:
        names.append("*")
    for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        names.append(f"{argument.arg}=" if default else argument.arg)
    if given.kwarg:
        names.append(f"**{given.kwarg.arg}")
    return names


def assigned(statement):
    """What a statement assigns to: `ast.Name` and `ast.Attribute` nodes."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return [part for target in targets for part in getattr(target, "elts", [target])]


def members(name, definition):
    """A class's methods, and its attributes, whether the class or `self` has them."""
    attributes = [target.id for statement in definition.body for target in assigned(statement)]
    for statement in definition.body:
        if isinstance(statement, ast.ClassDef):
            attributes.append(statement.name)
        elif isinstance(statement, ast.FunctionDef):
            decorators = " ".join(map(ast.unparse, statement.decorator_list))
            if "property" in decorators or "setter" in decorators:
                attributes.append(statement.name)
            elif "overload" not in decorators and (is_public(statement.name) or statement.name == "__call__"):
                yield "method", f"{name}.{statement.name}", *parameters(statement, "staticmethod" not in decorators)
            for target in (target for inner in ast.walk(statement) for target in assigned(inner)):
                if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                    attributes.append(target.attr)
    for attribute in filter(is_public, dict.fromkeys(attributes)):
        yield "attribute", f"{name}.{attribute}"


def constructor(definition):
    """The parameters of `__init__`, or the fields of a record. A class that inherits them lists none."""
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            return parameters(statement, skip=1)
    header = " ".join(map(ast.unparse, definition.bases + definition.decorator_list + definition.keywords))
    if not any(word in header for word in ("NamedTuple", "dataclass", "Struct", "frozen")):
        return []
    fields = [statement for statement in definition.body if isinstance(statement, ast.AnnAssign)]
    fields = [field for field in fields if "ClassVar" not in ast.unparse(field.annotation)]
    names = [f"{field.target.id}=" if field.value else field.target.id for field in fields]
    return ["*", *names] if "Settings" in header or "kw_only" in header else names


def definitions_in(module, source):
    yield "module", module
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef) and is_public(statement.name):
            yield "function", f"{module}:{statement.name}", *parameters(statement)
        elif isinstance(statement, ast.ClassDef) and is_public(statement.name):
            yield "class", f"{module}:{statement.name}", *constructor(statement)
            yield from members(f"{module}:{statement.name}", statement)
        elif isinstance(statement, ast.ImportFrom):
            yield from (
                ("constant", f"{module}:{alias.name}") for alias in statement.names if alias.asname == alias.name
            )
        for target in assigned(statement):
            if isinstance(target, ast.Name) and is_public(target.id):
                yield "constant", f"{module}:{target.id}"


def definitions(folder, package=()):
    for path in sorted(folder.iterdir()):
        module = ".".join(package if path.stem == "__init__" else (*package, path.stem))
        if (path / "__init__.py").exists():
            yield from definitions(path, (*package, path.name))
        elif path.suffix == ".py" and module not in ("", "__main__"):
            yield from definitions_in(module, path.read_text("utf-8"))


def exports():
    """Each name of `unprior.__all__`, and where it is defined."""
    package = import_module("unprior")
    for name in package.__all__:
        root, _, module = package.__getattr__(name).__module__.partition(".")
        places = [f"{module}:{name}"] if root == "unprior" else []  # an alias of a type has none
        yield "export", name, *places


def commands():
    """Each command's arguments by position, in capitals, and its flags."""
    app = import_module("unprior.cli").app
    for name in app:
        if not name.startswith("-"):
            arguments = app[name].assemble_argument_collection()
            by_position = [argument.field_info.name.upper() for argument in arguments if argument.index is not None]
            flags = [flag for argument in arguments for flag in argument.names if flag.startswith("-")]
            yield "command", name, *by_position, *flags


def settings_of(stage):
    """A stage's class of settings. The first release names most of them only where it parses them."""
    kind = getattr(stage, "kind", stage)
    kind = getattr(kind, "Settings", kind)
    if issubclass(kind, msgspec.Struct):
        return kind
    parsed = re.search(r"parse_settings\(table, ([\w.]+)", inspect.getsource(stage))
    return resolve_name(f"{stage.__module__}:{parsed[1]}") if parsed else None


def keys(table, *kinds):
    """A table's keys, each with the texts that it may be, if those are fixed."""
    for field in (field for kind in filter(None, kinds) for field in msgspec.inspect.type_info(kind).fields):
        options = getattr(field.type, "types", [field.type])
        choices = [value for option in options for value in getattr(option, "values", ())]
        yield "key", f"{table}.{field.encode_name}", *(str(choice).replace(" ", "_") for choice in choices)


def recipes():
    """The built-in recipes, the keys of each task's recipes, and those of a sweep."""
    yield "recipes", "built-in", *import_module("unprior.flows.recipe").built_in_recipes()
    for task, stages in import_module("unprior.flows.graph").GRAPHS.items():
        for stage in stages:
            yield from keys(f"{task}:{stage.name}", settings_of(stage))
    for name, task in import_module("unprior.train.catalogue").TASKS.items():
        yield "key", f"{name}:train.model", *task.models
        yield "key", f"{name}:train.method", *task.methods
        yield from keys(f"{name}:train", import_module("unprior.train.settings").LoopSettings, task.answers)
        for label, component in (task.models | task.methods).items():
            yield from keys(f"{name}:train.{label}", component.settings)
    yield from keys("sweep", import_module("unprior.flows.sweep").SweepFile)


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(checkout))
    for line in (*definitions(checkout / "unprior"), *exports(), *commands(), *recipes()):
        print(*line)
