"""The passes, a file for each kind: flat arrays and numbers in, no library objects.

Kernels check nothing. Their callers own the buffers and answer for every size.
"""
