"""The verbs that change a model. Each prepares its images and sources, searches, and publishes."""
