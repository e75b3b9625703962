"""Normalisation: passes from tensor IR to tensor IR, which give equal programs one form."""
