"""Files made from a model, for use elsewhere."""
