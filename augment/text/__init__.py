"""The `vectors`, `sentences` and `skipthought` stages: what pretrained models know of words."""
