"""The arithmetic that many passes share: the matrix product, long sums, exp and log."""
