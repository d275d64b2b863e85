"""Two ready data sets, and readers for CSV and IDX files."""

from jitnet.datasets.idx import read_idx
from jitnet.datasets.images import digits, fashion_mnist
from jitnet.datasets.tabular.reader import read_csv, read_table

__all__ = ["digits", "fashion_mnist", "read_csv", "read_idx", "read_table"]
