"""Checks of what users pass as `x` and `y`, and the batch that is made of them."""
