"""Other routes to the plain passes' results. Each changes only speed and rounding."""
