"""What a whole process costs: the time to its first step, and its peak memory."""

from .race.figures.memory import CALLS, FEW, image_calls, images
from .race.figures.startup import NETS, cold_and_warm_seconds

StartTimes = dict[str, dict[str, float]]


class Start:
    params = (list(NETS), ["cold", "warm"])
    param_names = ("net", "cache")
    unit = "seconds"

    def setup_cache(self) -> StartTimes:
        """Measure here, once: a warm start needs the cache that the cold one leaves."""
        times = {}
        for net in NETS:
            cold, warm = cold_and_warm_seconds(net)
            times[net] = {"cold": cold, "warm": warm}
        return times

    def track_first_step(self, times: StartTimes, net: str, cache: str) -> float:
        return times[net][cache]


class Memory:
    """The whole process, with its 47 MB of uint8 images."""

    params = (list(CALLS),)
    param_names = ("call",)

    def setup_cache(self) -> None:
        """Compile in another process, so that the compiler's memory is not counted."""
        for call in image_calls().values():
            call(*images(2048))

    def setup(self, call: str) -> None:
        self.call = image_calls()[call]
        self.x, self.y = images(FEW)

    def peakmem_images(self, call: str) -> None:
        self.call(self.x, self.y)
