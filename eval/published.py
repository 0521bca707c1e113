"""The papers' figures, which are shown only beside results on the official splits."""

from collections.abc import Mapping
from typing import NamedTuple

from unprior.store.artifacts import Record


class Published(NamedTuple):
    benchmark: str
    source: str
    accuracy: dict[str, float]


_DDG = (
    "Wen et al., Findings of ACL 2023, on bottom-up features. Its own figures are min(1, n/3) at the best epoch on "
    "test, after training on val too"
)
_BY_SIZES = {
    (438_183, 219_928): Published(
        "VQA-CP v2",
        _DDG,
        {
            "UpDn": 41.53,
            "UpDn + DDG": 61.14,
            "SAN": 39.11,
            "SAN + DDG": 55.52,
            "RUBi": 44.23,
            "LMH": 52.01,
            "SSL-VQA": 57.59,
        },
    ),
    (443_757, 214_354): Published(
        "VQA v2 val", _DDG, {"UpDn": 63.48, "UpDn + DDG": 65.54, "LMH": 56.35, "SSL-VQA": 63.73}
    ),
    (249_318, 38_589): Published(
        "TallyQA",
        "Dancette et al., on bottom-up features with skip-thought vectors",
        {"q-only": 42.38, "q+i": 52.32, "MUTAN": 53.51, "Counter": 62.58, "RCN": 65.49, "SCN": 57.39},
    ),
}


def published(stages: Mapping[str, Record]) -> Published | None:
    """A split is official if it was given, not drawn, and has the official sizes. DETR's features do not compare."""
    split, features = stages["split"], stages.get("features")
    if split.origin.settings.get("scheme") not in (None, "given") or (
        features and "photos" in features.origin.settings
    ):
        return None
    return _BY_SIZES.get((split.statistics["train"] + split.statistics["val"], split.statistics["test"]))
