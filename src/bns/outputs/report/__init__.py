"""HTML pages of a model and of a benchmark. A model's diagram alone loads no matplotlib."""
