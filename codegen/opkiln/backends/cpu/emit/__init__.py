"""Loop nests as lines of C."""
