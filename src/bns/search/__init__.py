"""BNS itself, in the paper's order: `state`, `actions`, `agent`, `reward`, `search`.

The agent shows its `policy` an `observation` of the state.
A `trial` is one candidate, which `trainer` trains. `executor` runs many, and `paper` has what the
paper's single trunk adds. Nothing here knows of files or terminals.
"""
