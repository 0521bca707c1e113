"""Which column of a table holds which field."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples

_IMAGE_NAMES = ("image_id", "image_filename", "image_name", "img_name", "image_path", "file_name", "img_id")
FIELDS = {
    "question": ("question", "sent", "text"),
    "image": ("image", *_IMAGE_NAMES, "images"),
    "image_name": _IMAGE_NAMES,
    "answer": ("answer", "multiple_choice_answer", "label"),
    "answers": ("answers", "direct_answers"),
    "question_id": ("question_id", "qid"),
    "question_type": ("question_type",),
    "answer_type": ("answer_type",),
    "issimple": ("issimple",),
    "coco_split": ("coco_split",),
}
"""Each field, and the columns that hold it unless the user names another; the first one present is read."""
REQUIRED = ("question", "image")
IN_A_RECIPE = 'Name the right one in the recipe: [questions] columns = {{ {} = "..." }}'
Row = tuple[str, dict[str, Any]]
"""Where a row is, such as "line 7", and its fields."""
Record = dict[str, Any]


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


class ColumnFinder:
    """Finds each field's column, whatever its case and spacing."""

    def __init__(
        self,
        renamed: Mapping[str, str],
        fields: Mapping[str, Sequence[str]] = FIELDS,
        required: Sequence[str] = REQUIRED,
        advice: str | None = None,
        reshape: Callable[[Record], Iterable[Record]] = lambda record: [record],
    ) -> None:
        """`renamed` is the user's `columns`. An empty name leaves a field's column unread.

        `advice` says how to name a field's column, and `reshape` turns a nested JSON record into flat ones.
        """
        self._renamed, self._fields, self.required, self.reshape = renamed, fields, required, reshape
        self.advice = IN_A_RECIPE * (fields is FIELDS) if advice is None else advice
        self._found: dict[tuple[str, ...], dict[str, str]] = {}

    @classmethod
    def all_of(cls, fields: Mapping[str, Sequence[str]]) -> "ColumnFinder":
        """For a table of something other than questions, which needs each of `fields`."""
        return cls({}, fields, list(fields))

    def find(self, header: Iterable[str]) -> dict[str, str]:
        """The column of each field that `header` has."""
        names = tuple(header)
        if names not in self._found:
            folded = {fold(name): name for name in names if name.strip()}
            found = {field: folded[key] for field, name in self._renamed.items() if (key := fold(name)) in folded}
            for field, usual in self._fields.items():
                free = [folded[key] for key in map(fold, usual) if key in folded and folded[key] not in found.values()]
                if free and field not in found and self._renamed.get(field) != "":
                    found[field] = free[0]
            self._found[names] = found
        return self._found[names]

    def names_read(self, field: str) -> set[str]:
        """The columns in which that field has been found so far."""
        return {fold(found[field]) for found in self._found.values() if field in found}

    def likeness(self, cells: Sequence[str]) -> tuple[int, int, bool]:
        """How much a row looks like the header."""
        found = self.find(cells)
        return sum(field in found for field in self.required), len(found), sum(map(bool, cells)) > 1

    def require(self, header: Iterable[str], where: str) -> dict[str, str]:
        names = list(header)
        found = self.find(names)
        for field in self.required:
            if field not in found:
                raise UserError(
                    f"{where}: no {self._renamed.get(field) or field!r} column among {examples(names, 12)}.\n"
                    f"{self.advice.format(field)}".rstrip()
                )
        return found

    def fields(self, record: Mapping[str, Any], member: Member, place: str) -> Row:
        found = self._found.get(tuple(record))
        if found is None or not all(field in found for field in self.required):
            found = self.require(record, f"{member}, {place}")
        return place, {field: record[name] for field, name in found.items()}
