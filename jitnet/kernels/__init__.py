"""All the Numba, and nothing else: flat arrays and numbers in, no library objects.

Kernels check nothing. Their callers own the buffers and answer for every size.
"""
