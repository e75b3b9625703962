"""Launches as device functions, and as the host code that starts them."""
