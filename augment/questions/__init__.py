"""The `questions` stage: users' files as one table of questions with their answers."""
