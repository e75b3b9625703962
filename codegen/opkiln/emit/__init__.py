"""What both back ends use to print code."""
