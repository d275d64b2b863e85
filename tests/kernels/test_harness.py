import numpy as np
import pytest

from jitnet.kernels.merge import add_backward
from jitnet.runtime.chunks import cut
from tests.kernels.harness import Bench
from tests.reference import assert_close


def test_a_write_to_an_input_is_caught():
    bench = Bench(0, parallel=False)
    with pytest.raises(AssertionError, match="wrote outside its outputs"):
        bench.run(add_backward, bench.input([1, 2]), bench.input([3, 4]), 1.0, 2, cut(1, 1))


def test_a_write_to_a_guard_is_caught():
    bench = Bench(0, parallel=False)
    output = bench.output(2)
    one_longer = np.lib.stride_tricks.as_strided(output, (3,))
    with pytest.raises(AssertionError, match="wrote outside its outputs"):
        bench.run(add_backward, one_longer, bench.input([1, 2, 3]), 1.0, 3, cut(1, 1))


def test_a_missed_write_is_caught():
    bench = Bench(0, parallel=False)
    output = bench.output(3)
    bench.run(add_backward, output, bench.input([0, 0, 0]), 1.0, 2, cut(1, 1))
    with pytest.raises(AssertionError):
        assert_close(output, [0, 0, 0])
