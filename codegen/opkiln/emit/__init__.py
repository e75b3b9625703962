"""View models for the templates, and the expression printer."""
