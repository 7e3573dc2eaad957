"""BNS itself, in the paper's order: `state`, `actions`, `agent`, `reward`, `search`.

`trial` trains one candidate, `executor` runs many, and `paper` has what the paper's single trunk
adds. Nothing here knows of files or terminals.
"""
