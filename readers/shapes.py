"""Public formats whose records are nested, as flat records. To add one, write a function and list it under its key."""

import re
from collections.abc import Callable, Iterable, Iterator

from unprior.userio.headers import Record

POSITION, LOOSE_ID = "\0position", "\0id"
"""Keys that no file has: a row's place in a split, and an id that need not be unique."""
_NO_PART = re.compile(r"<image>|\nAnswer the question using a single word or phrase\.\s*$")


def _llava(record: Record) -> Iterator[Record]:
    """Each pair of turns is a question. A conversation about no image has none."""
    turns = record["conversations"]
    if not isinstance(turns, list) or not all(isinstance(turn, dict) and "value" in turn for turn in turns):
        raise ValueError('conversations is not a list of turns, each with "from" and "value"')
    turns = [turn for turn in turns if turn.get("from") != "system"]
    if any((turn.get("from") in ("human", "user")) == place % 2 for place, turn in enumerate(turns)):
        raise ValueError("the turns do not go from human to gpt and back")
    image = record.get("image") or record.get("images")
    for number, asked in enumerate(turns[::2]):
        flat = {"image": image, "question": _NO_PART.sub("", str(asked["value"]))}
        if "id" in record:
            flat[LOOSE_ID] = f"{record['id']}-{number + 1}" if number else record["id"]
        answer = turns[2 * number + 1]["value"] if 2 * number + 1 < len(turns) else None
        yield flat | {"answer": answer if image else {}, "answer_type": record.get("answer_type")}


def _lmms_eval(record: Record) -> Iterator[Record]:
    """A sample log. `doc_id` is the row's place in the split, and no id."""
    prediction = record["filtered_resps"]
    while isinstance(prediction, list) and len(prediction) == 1:
        prediction = prediction[0]
    doc = record.get("doc")
    own = doc if isinstance(doc, dict) and doc else {"question": record.get("input")}
    truth = {} if {"answer", "answers"} & own.keys() else {"answer": record.get("target")}
    yield truth | own | {"prediction": prediction, POSITION: record.get("doc_id")}


SHAPES: dict[str, Callable[[Record], Iterable[Record]]] = {"conversations": _llava, "filtered_resps": _lmms_eval}


def reshape(record: Record) -> Iterable[Record]:
    return next((shape(record) for key, shape in SHAPES.items() if key in record), [record])
