"""Two ready data sets, readers for CSV and IDX files, and windows of a series."""

from jitnet.datasets.idx import read_idx
from jitnet.datasets.images import digits, fashion_mnist
from jitnet.datasets.series import windows
from jitnet.datasets.tabular.reader import read_csv, read_table

__all__ = ["digits", "fashion_mnist", "read_csv", "read_idx", "read_table", "windows"]
