"""When each of the routes in `kernels.fast` pays, and the buffers and calls that it needs.

Estimates are in cycles of a core that does two vector multiply-adds in each.
"""
