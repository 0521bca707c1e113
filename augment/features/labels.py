"""The vectors of class names."""

from collections.abc import Callable, Sequence

import numpy as np

_SIZE_OF_AN_ELEMENT = 0.4  # that of the `vectors` stage
_EVERYDAY_WORDS = """
    able above across airport alone amount angry apron arrow baked balcony basket beard behind blanket blurry bought
    branch brick bright broken button cabin candle carried ceiling celebrate cheap chimney climbing cloudy collar
    comfortable corner covered curtain dangerous decorated dessert dirty doing drawer dressed either empty engine
    evening famous farmer feathers fence floating folded forest friends frozen garage gloves gravel handle hanging
    healthy helmet hidden holiday hungry island jacket ladder leaning leather letters likely lunch marble match melted
    mirror missing narrow necklace normally ocean onions owner painted parked pattern pillows plastic pointing pond
    purple purpose racing reflected repair ripe rocks sauce season served shadows shelf smiling soldier spoke stairs
    striped student sunset surface taller team thrown tiles tourists towel tunnel twelve uniform visible waiting wooden
""".split()


def label_vectors(names: Sequence[str], encode: Callable[[Sequence[str]], np.ndarray]) -> dict[str, np.ndarray]:
    """Give each name a vector that can be compared with those of the `vectors` stage, if `encode` is its encoder.

    That stage subtracts the mean of a dataset's words. Here the mean of some everyday words stands in for it, so that
    a label has the same vector in every dataset.
    """
    centre = encode(_EVERYDAY_WORDS).mean(axis=0)
    vectors = encode([name.replace("_", " ").lower() for name in names]) - centre
    vectors *= _SIZE_OF_AN_ELEMENT / np.sqrt(np.mean(vectors**2, axis=1, keepdims=True)).clip(min=1e-6)
    return dict(zip(names, vectors.astype(np.float16), strict=True))
