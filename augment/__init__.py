"""The stages, as plain functions that need neither Prefect nor the command line."""
