"""The checks and the geometry that sequence layers share."""

from jitnet.graph import VARYING, Spec
from jitnet.kernels.sequence.steps import Slide, output_steps
from jitnet.support import Pair, arguments


def require_sequence(x: Spec) -> None:
    if x.steps:
        return
    if len(x.shape) == 3:
        steps, features = x.shape[0], x.size // x.shape[0]
        raise ValueError(
            f"its input is an image of shape {x.shape}, and not a sequence. For {steps} steps of "
            f"{features} features, start the net with jn.Input({features}, steps={steps}), "
            f"or add AsSequence({features})."
        )
    raise ValueError(
        f"its input is one row of {x.size} values, and not a sequence. Start the net with "
        "jn.Input(..., sequence=True), and give a recurrent layer before this one sequences=True."
    )


def checked_pad(pad: Pair | str, name: str, *words: str) -> tuple[int, int] | str:
    if isinstance(pad, str):
        return arguments.choice(pad, name, words)
    return arguments.pair(pad, name, least=0)


def slide_of(size: int, stride: int, dilation: int, pad: tuple[int, int] | str) -> Slide:
    spare = (size - 1) * dilation
    same = (spare // 2, spare - spare // 2) if stride == 1 else (-1, -1)
    named = {"same": same, "causal": (spare, 0), "valid": (0, 0)}
    return Slide(size, stride, dilation, *(named[pad] if isinstance(pad, str) else pad))


def slid(x: Spec, slide: Slide, depth: int) -> Spec:
    """Return the spec of a value that has a step for each of a window's places along x."""
    require_sequence(x)
    if slide.stride == 1 and output_steps(slide, 1) == 1:
        return x.shaped(depth)
    steps = VARYING if x.steps == VARYING else output_steps(slide, x.steps)
    if x.steps != VARYING and steps < 1:
        raise ValueError(f"its window does not fit in {x.steps} steps; add pad or remove a pool.")
    return x.shaped(depth)._replace(steps=steps, timeline=(*x.timeline, tuple(slide)))
