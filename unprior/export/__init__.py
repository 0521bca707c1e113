"""`export`: a dataset as files for other trainers."""
