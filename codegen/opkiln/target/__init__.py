"""Descriptions of devices, instruction sets and dialects."""
