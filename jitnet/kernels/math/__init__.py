"""The arithmetic that many passes share: the matrix product, long sums, exp and log."""

from jitnet.kernels.math.matmul import Storing, adding, multiply, overwriting
from jitnet.kernels.math.matrix import Matrix, row_major, transposed
from jitnet.kernels.math.spans import MOST_ADDITIONS, add_to, clear, copy, sum_partials, sum_rows
