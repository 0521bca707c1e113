"""The metrics: each is one file here, and one line in `eval/scoring.py`."""
