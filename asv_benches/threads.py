"""The thread parameter of the asv suite, named so that results compare across machines."""

import numba

THREADS = ["one", "all"]


def use_threads(threads: str) -> None:
    numba.set_num_threads(1 if threads == "one" else numba.config.NUMBA_NUM_THREADS)
