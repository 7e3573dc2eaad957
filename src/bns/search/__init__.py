"""Chooses a route for a task. It knows nothing of files or terminals."""
