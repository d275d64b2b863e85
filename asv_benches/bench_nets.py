"""A training step and a prediction on each workload of the race."""

from dataclasses import replace

import jitnet as jn

from .race.contenders.with_jitnet import Epoch, OwnLoop, build_net
from .race.sequences import SEQUENCES
from .race.timing import best_step
from .race.workloads import BASIC, OWN_LOOPS, PREDICT_BATCHES, TRAINED, WORKLOADS
from .threads import THREADS, use_threads


class Train:
    params = ([name for name in TRAINED if name not in SEQUENCES], THREADS)
    param_names = ("workload", "threads")
    unit = "microseconds"

    def setup(self, name: str, threads: str) -> None:
        use_threads(threads)
        self.epoch = Epoch(TRAINED[name])
        self.epoch()

    def track_step(self, name: str, threads: str) -> float:
        """`fit` runs many steps in a call, so asv's own timer would give an epoch's time."""
        return best_step(self.epoch, TRAINED[name].steps)


class TrainSequences(Train):
    """On all threads only: every case costs a process, and the suite must stay short."""

    params = (list(SEQUENCES), ["all"])


class TrainInOwnLoop(Train):
    params = (list(OWN_LOOPS), THREADS)

    def setup(self, name: str, threads: str) -> None:
        use_threads(threads)
        self.epoch = OwnLoop(WORKLOADS[name])
        self.epoch()


class Predict:
    params = (list(BASIC), list(PREDICT_BATCHES), THREADS)
    param_names = ("workload", "batch", "threads")

    def setup(self, name: str, batch: int, threads: str) -> None:
        use_threads(threads)
        work = replace(WORKLOADS[name], batch=batch)
        self.predictor = jn.Predictor(build_net(work))
        self.rows, _ = work.data(1)
        self.predictor.predict(self.rows)

    def time_predict(self, name: str, batch: int, threads: str) -> None:
        self.predictor.predict(self.rows)
