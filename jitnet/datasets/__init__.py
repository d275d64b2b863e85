"""Two ready data sets, readers for CSV, IDX and image files, and windows of a series."""

from jitnet.datasets.idx import read_idx
from jitnet.datasets.images import digits, fashion_mnist
from jitnet.datasets.photos import image_folder
from jitnet.datasets.series import windows
from jitnet.datasets.tabular.reader import read_csv, read_table

__all__ = [
    "digits",
    "fashion_mnist",
    "image_folder",
    "read_csv",
    "read_idx",
    "read_table",
    "windows",
]
