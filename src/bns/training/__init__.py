"""The tuned training step. It serves any module, and knows nothing of plans or tasks."""
