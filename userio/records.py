"""A JSON file of records."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from unprior.userio import limits
from unprior.userio.archives import Member
from unprior.userio.errors import UserError

T = TypeVar("T")


class _Wrapped(msgspec.Struct):
    data_type: object = None
    questions: list[msgspec.Raw] | None = None
    annotations: list[msgspec.Raw] | None = None


class JsonRecords:
    """A bare list of records, as in VQA-CP, or VQA v2's object around one. Records are decoded one at a time."""

    def __init__(self, member: Member) -> None:
        self.member = member
        content = member.text().encode()
        try:
            with limits.nesting(member):
                document = msgspec.json.decode(content, type=list[msgspec.Raw] | _Wrapped)
        except msgspec.DecodeError as error:
            byte = re.search(r"\(byte (\d+)\)", str(error))
            line = content.count(b"\n", 0, int(byte[1]) if byte else None) + 1
            raise UserError(f"{member}, line {line}: {error}. (One record a line is named .jsonl.)") from None
        if isinstance(document, list):
            document = _Wrapped(questions=document)
        if document.questions is None and document.annotations is None:
            raise UserError(f'{member}: expected a list of records, or an object with "questions" or "annotations".')
        self.is_coco = document.data_type == "mscoco"
        self.lists = [records for records in (document.questions, document.annotations) if records]

    def decode(self, records: Sequence[msgspec.Raw], kind: type[T]) -> Iterator[tuple[int, T]]:
        """Each record, with its number from 1."""
        decoder = msgspec.json.Decoder(kind)
        for number, raw in enumerate(records, 1):
            try:
                yield number, decoder.decode(raw)
            except msgspec.DecodeError as error:
                raise UserError(f"{self.member}, record {number}: {error}.") from None
            except RecursionError:
                raise limits.too_deep(f"{self.member}, record {number}") from None
