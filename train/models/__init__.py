"""The models. Their settings are apart, in `settings`, so that a recipe is checked without importing torch."""
