"""Compile tensor ops written in YAML into fast, importable Python packages."""
