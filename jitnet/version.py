"""The release number, on its own so that packaging can read it without importing Numba."""

VERSION = "0.3.0"
