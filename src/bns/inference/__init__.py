"""A stored model at work: predicting, picking the task, and evaluating."""
