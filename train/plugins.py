"""Models and methods of a user's own, named `module:Name`.

Importing one runs its code, so only `admit` imports, and only what the user typed is admitted: never a name that
comes from a dataset or a run, which may be someone else's.
"""

import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from unprior.store.errors import UserError

admitted: dict[str, Any] = {}


def is_plugin(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def admit(name: object, *folders: Path) -> None:
    """Import the class, if `name` is of that form. Its module may also be in the working folder, or in `folders`."""
    if not is_plugin(name):
        return
    sys.path += [path for folder in (*folders, Path()) if (path := str(folder.absolute())) not in sys.path]
    try:
        admitted[str(name)] = resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{name} cannot be imported: {error}. The form is module:Name, as in my_models:Big.") from None
