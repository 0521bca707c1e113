"""The official formats and metrics, computed from saved predictions. Nothing here imports torch."""
