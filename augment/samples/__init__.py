"""Stages that add training samples: `extra`, and the class for a stage of one's own."""
