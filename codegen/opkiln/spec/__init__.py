"""Spec files: YAML with positions, the JSON Schema, the frozen model and diagnostics."""
