"""The CPU's passes over the loop IR."""
