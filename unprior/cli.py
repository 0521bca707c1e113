"""The command line: the list of commands, and what becomes of errors and signals."""

import gc
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Callable

from cyclopts import App, CycloptsError, Parameter

from unprior import __version__
from unprior.commands import (
    asking,
    auditing,
    building,
    comparing,
    exporting,
    looking,
    reporting,
    scoring,
    sharing,
    sweeping,
    training,
)
from unprior.userio.errors import NO_ROOM, Damaged, UserError
from unprior.userio.progress import say

app = App(
    name="unprior",
    help="Stop visual question answering models from guessing the answer from the question alone.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

_COMMANDS: tuple[Callable[..., int | None], ...] = (
    building.demo,
    building.augment,
    training.train,
    training.evaluate,
    scoring.score,
    sweeping.sweep,
    comparing.compare,
    auditing.audit,
    auditing.clean,
    looking.ls,
    looking.show,
    looking.diff,
    reporting.report,
    asking.ask,
    asking.predict,
    sharing.push,
    sharing.pull,
    sharing.verify,
    sharing.gc,
    exporting.export,
)
for _order, _command in enumerate(_COMMANDS):
    app.command(_command, name=_command.__name__.replace("evaluate", "eval"), sort_key=_order)

_PIPELINE = (
    "prefect distributed openai transformers sentence_transformers huggingface_hub ctranslate2 nltk PIL pyarrow "
    "pybase64 datasets openpyxl pillow_heif jinja2 yaml"
)


def run(arguments: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        logging.getLogger("asyncio").disabled = True  # a request that was cut off would report itself with a traceback
        say("Stopped. The same command goes on from here.")
        return 130
    except CycloptsError as error:
        message = f"{error} See --help."
    except (UserError, OSError) as error:
        message = str(error)
        if isinstance(error, Damaged):
            message += " `unprior verify` finds all damage, and says how to repair it."
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            message = (
                f"The disk is full ({os.strerror(error.errno)}). All that was finished is whole.\n"
                "Free some space (see `unprior gc`); the same command then goes on from here."
            )
    except (MemoryError, RuntimeError) as error:  # torch's allocators raise plain errors, told only by their wording
        if not isinstance(error, MemoryError) and not re.search("out of memory|allocate memory", str(error)):
            raise
        message = (
            "Out of memory. All that was finished is whole. For a training, lower batch_size (`accumulate` keeps the "
            "step's size) or hidden; else free some memory, and the same command goes on from here."
        )
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _PIPELINE.split():
            raise
        message = f"This command needs {error.name}, which an install for training alone lacks. Run `make setup`."
    say(f"unprior: {message}")
    return 2


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cluster's time limit ends a command as Ctrl-C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a question may hold what the terminal's encoding lacks
    status = run()
    gc.freeze()  # or Python spends a second on torch's objects before it exits
    sys.exit(status)
