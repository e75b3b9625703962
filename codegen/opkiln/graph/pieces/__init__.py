"""Cuts a graph into the pieces that a cluster's workers run."""
