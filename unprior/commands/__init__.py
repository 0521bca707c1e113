"""The commands. Each imports what it needs late, so that the light ones start at once."""
