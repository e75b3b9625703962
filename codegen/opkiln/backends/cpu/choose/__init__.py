"""The CPU's heuristics: the default for each choice that a pass offers."""
