"""The loop IR, and the passes over it that both back ends use."""
