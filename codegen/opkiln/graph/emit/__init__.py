"""A graph's plan as the tables and weights that the runner reads."""
