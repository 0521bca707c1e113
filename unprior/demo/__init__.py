"""The demos: drawn scenes, taken through the real stages."""
