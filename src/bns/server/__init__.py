"""`bns serve` and `bns review`. Importing their modules needs the `serve` extra."""
