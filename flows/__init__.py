"""Recipes, the stage graph, and the Prefect flow that runs it."""
