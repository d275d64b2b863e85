"""The Vol: a flat float32 buffer of values, and another of their gradients."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from jitnet.errors import warn
from jitnet.runtime import Floats
from jitnet.support import as_numeric
from jitnet.support.terminal import html_table

__all__ = ["Vol"]

VolShape = tuple[int, int, int, int]  # (n, sy, sx, depth)

_SHOWN_ROWS = 12
_SHOWN_CHANNELS = 10


class Vol:
    """A batch of values and their gradients: `n` volumes, `sx` wide, `sy` high and `depth` deep.

    Element (x, y, d) of the first is `w[((sx * y) + x) * depth + d]`, so `w` is a C-order
    `(n, sy, sx, depth)` array. `dw` holds the gradients in the same layout, and `params` is a dict
    of named Vols that `clone` and the JSON carry along.

    A new Vol holds zeros, or one of these:

    - `fill`, the fourth argument, which is always a constant;
    - a copy of `data`, flat or shaped as `(n, sy, sx, depth)`;
    - normal noise of deviation `std`, drawn from `seed`.

    >>> vol = jn.Vol(2, 1, 3)
    >>> vol.set(1, 0, 2, 7.0)
    >>> print(vol.shape, vol.w)
    (1, 1, 2, 3) [0. 0. 0. 0. 0. 7.]
    """

    __slots__ = ("__weakref__", "_array_shape", "_dw", "_shape", "_w", "params")

    def __init__(
        self,
        sx: int,
        sy: int,
        depth: int,
        fill: float = 0.0,
        data: ArrayLike | None = None,
        *,
        std: float | None = None,
        n: int = 1,
        seed: int | np.random.Generator | None = None,
    ) -> None:
        shape = _checked_shape(n, sy, sx, depth)
        constant = _number(fill, "fill")
        if sum([constant != 0, data is not None, std is not None]) > 1:
            raise ValueError("Vol: give only one of fill, data and std.")

        if data is not None:
            w = _flat_values(data, shape, "data").copy()
        elif std is not None:
            w = _noise(math.prod(shape), std, seed)
        else:
            w = np.full(math.prod(shape), constant, np.float32)
        self._shape: VolShape = shape
        self._array_shape: tuple[int, ...] | None = None
        self._w: Floats = w
        self._dw: Floats | None = None
        self.params: dict[str, Vol] = {}

    @classmethod
    def _over(
        cls,
        w: Floats,
        dw: Floats | None,
        shape: VolShape,
        array_shape: tuple[int, ...] | None = None,
    ) -> Vol:
        """Wrap flat buffers of shape `(n, sy, sx, depth)`, with no check and no copy."""
        vol = cls.__new__(cls)
        vol._shape, vol._w, vol._dw, vol.params = shape, w, dw, {}
        vol._array_shape = array_shape
        return vol

    # Arrays

    @classmethod
    def from_array(cls, array: ArrayLike) -> Vol:
        """Make a Vol of an `array`: (depth,), (n, depth), (sy, sx, depth) or (n, sy, sx, depth).

        It shares the memory of a writable C-order float32 array, and copies any other.
        """
        values = as_numeric(array, "array")
        match values.shape:
            case (depth,):
                shape = _checked_shape(1, 1, 1, depth)
            case (n, depth):
                shape = _checked_shape(n, 1, 1, depth)
            case (sy, sx, depth):
                shape = _checked_shape(1, sy, sx, depth)
            case (n, sy, sx, depth):
                shape = _checked_shape(n, sy, sx, depth)
            case _:
                raise ValueError(f"Vol: expected an array of 1 to 4 axes, got {values.shape}.")
        w = np.require(_to_float32(values, "array"), requirements=["C", "A", "W"])
        return cls._over(w.reshape(-1), None, shape, values.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """View the values as `(n, sy, sx, depth)`. `dtype` and `copy` are as in `np.array`."""
        view = self._w.reshape(self._shape)
        if dtype is None or np.dtype(dtype) == view.dtype:
            return view.copy() if copy else view
        if copy is False:
            raise ValueError(f"A Vol is float32, and cannot be {np.dtype(dtype)} without a copy.")
        return view.astype(dtype)

    def to_array(self) -> Floats:
        """View the values in the shape that `predict` gives, or that `from_array` was given.

        Any other Vol is `(n, depth)` if it is one pixel, and otherwise `(n, sy, sx, depth)`.
        """
        return self._w.reshape(self._shape_as_array())

    def _shape_as_array(self) -> tuple[int, ...]:
        usual = (self.n, self.depth) if self.sy == self.sx == 1 else self._shape
        return getattr(self, "_array_shape", None) or usual  # an old pickle lacks it

    @property
    def shape(self) -> VolShape:
        """`(n, sy, sx, depth)`."""
        return self._shape

    @property
    def n(self) -> int:
        """The number of samples."""
        return self._shape[0]

    @property
    def sy(self) -> int:
        """The height."""
        return self._shape[1]

    @property
    def sx(self) -> int:
        """The width."""
        return self._shape[2]

    @property
    def depth(self) -> int:
        """The number of channels."""
        return self._shape[3]

    # Kernels trust these two buffers, so assignment copies into them and never replaces them.

    @property
    def w(self) -> Floats:
        """The values, flat."""
        return self._w

    @w.setter
    def w(self, values: ArrayLike) -> None:
        self._w[:] = _flat_values(values, self._shape, "w")

    @property
    def dw(self) -> Floats:
        """The gradients, flat, and zero until something writes them."""
        if self._dw is None:
            self._dw = np.zeros(self._w.size, np.float32)
        return self._dw

    @dw.setter
    def dw(self, values: ArrayLike) -> None:
        self.dw[:] = _flat_values(values, self._shape, "dw")

    # Single elements

    def index(self, x: int, y: int, d: int, *, sample: int = 0) -> int:
        """Return where column `x`, row `y` and channel `d` of a `sample` lie in `w` and `dw`."""
        n, sy, sx, depth = self._shape
        x, y, d = _position(x, sx, "x"), _position(y, sy, "y"), _position(d, depth, "d")
        sample_start = _position(sample, n, "sample") * sy * sx * depth
        return sample_start + ((sx * y) + x) * depth + d

    def get(self, x: int, y: int, d: int, *, sample: int = 0) -> float:
        """Return the value at (`x`, `y`, `d`) of a `sample`."""
        return float(self._w[self.index(x, y, d, sample=sample)])

    def set(self, x: int, y: int, d: int, value: float, *, sample: int = 0) -> None:
        """Overwrite the value at (`x`, `y`, `d`) of a `sample` with `value`."""
        self._w[self.index(x, y, d, sample=sample)] = _number(value, "value")

    def add_at(self, x: int, y: int, d: int, value: float, *, sample: int = 0) -> None:
        """Add `value` to the value at (`x`, `y`, `d`) of a `sample`."""
        self._w[self.index(x, y, d, sample=sample)] += _number(value, "value")

    def get_grad(self, x: int, y: int, d: int, *, sample: int = 0) -> float:
        """Return the gradient at (`x`, `y`, `d`) of a `sample`."""
        return float(self.dw[self.index(x, y, d, sample=sample)])

    def set_grad(self, x: int, y: int, d: int, value: float, *, sample: int = 0) -> None:
        """Overwrite the gradient at (`x`, `y`, `d`) of a `sample` with `value`."""
        self.dw[self.index(x, y, d, sample=sample)] = _number(value, "value")

    def add_grad(self, x: int, y: int, d: int, value: float, *, sample: int = 0) -> None:
        """Add `value` to the gradient at (`x`, `y`, `d`) of a `sample`."""
        self.dw[self.index(x, y, d, sample=sample)] += _number(value, "value")

    # All the values, in place

    def add(self, c: float) -> None:
        """Add the number `c` to every value."""
        self._w += _number(c, "c")

    def mul(self, c: float) -> None:
        """Multiply every value by the number `c`."""
        self._w *= _number(c, "c")

    def set_const(self, c: float) -> None:
        """Set every value to the number `c`."""
        self._w[:] = _number(c, "c")

    def set_from(self, v: Vol) -> None:
        """Copy in the values of `v`, a Vol of the same shape."""
        self._w[:] = self._values_of_like(v)

    def add_from(self, v: Vol) -> None:
        """Add the values of `v`, a Vol of the same shape."""
        self._w += self._values_of_like(v)

    def add_from_scaled(self, v: Vol, a: float) -> None:
        """Add the number `a` times the values of `v`, a Vol of the same shape."""
        self._w += _number(a, "a") * self._values_of_like(v)

    def _values_of_like(self, other: Vol) -> Floats:
        if not isinstance(other, Vol):
            raise TypeError(f"Expected a Vol, got {type(other).__name__}; see Vol.from_array.")
        if other._shape != self._shape:
            raise ValueError(f"Expected a Vol of the same shape as {self!r}, got {other!r}.")
        return other._w

    # Copies

    def clone(self) -> Vol:
        """Copy the values and `params`. The copy's gradients are zero."""
        twin = self._over(self._w.copy(), None, self._shape, self._shape_as_array())
        twin.params = {name: vol.clone() for name, vol in self.params.items()}
        return twin

    def clone_and_zero(self) -> Vol:
        """Make a Vol of the same shape whose values, and those of its `params`, are zero."""
        twin = self._over(np.zeros_like(self._w), None, self._shape, self._shape_as_array())
        twin.params = {name: vol.clone_and_zero() for name, vol in self.params.items()}
        return twin

    def to_json(self) -> dict[str, Any]:
        """Return a dict for `json.dump` that ConvNetJS's `Vol.fromJSON` reads.

        ConvNetJS ignores the keys `n` and `params`, and so sees the first sample alone.
        """
        json = {"sx": self.sx, "sy": self.sy, "depth": self.depth, "w": self._w.tolist()}
        if self.n != 1:
            json["n"] = self.n
        if self.params:
            json["params"] = {name: vol.to_json() for name, vol in self.params.items()}
        return json

    @classmethod
    def from_json(cls, json: Mapping[str, Any]) -> Vol:
        """Make a Vol of `json`, a dict from `to_json` or from ConvNetJS's `Vol.toJSON`."""
        if not isinstance(json, Mapping):
            raise TypeError(f"Vol.from_json: expected a dict, got {type(json).__name__}.")
        for key in ("sx", "sy", "depth", "w"):
            if key not in json:
                raise ValueError(f"Vol.from_json: the key '{key}' is missing.")
        params = json.get("params", {})
        if not isinstance(params, Mapping):
            raise TypeError(f"Vol.from_json: params is a {type(params).__name__}, not a dict.")

        shape = _checked_shape(json.get("n", 1), json["sy"], json["sx"], json["depth"])
        values = _json_values(json["w"], math.prod(shape))
        vol = cls._over(_flat_values(values, shape, "w"), None, shape)
        vol.params = {name: cls.from_json(param) for name, param in params.items()}
        return vol

    # Display

    def __repr__(self) -> str:
        samples = "" if self.n == 1 else f", n={self.n}"
        return f"Vol(sx={self.sx}, sy={self.sy}, depth={self.depth}{samples})"

    def _repr_html_(self) -> str:
        """Show the start of the buffer as it lies in memory: a row per cell, channels across."""
        cells = self._w.reshape(-1, self.depth)
        shown = cells[:_SHOWN_ROWS, :_SHOWN_CHANNELS]
        rows = []
        for cell, values in enumerate(shown):
            sample, y, x = np.unravel_index(cell, self._shape[:3])
            rows.append([sample, y, x, *(f"{value:.4g}" for value in values)])
        header = ["sample", "y", "x", *(f"d={d}" for d in range(shown.shape[1]))]
        caption = repr(self)
        if shown.size < cells.size:
            caption += f", {shown.size:,} of {cells.size:,} values"
        if self.params:
            caption += f", with params {', '.join(map(str, self.params))}"
        return html_table(header, rows, caption)


def _integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"Vol: {name} must be an integer, got {value!r}.")
    return operator.index(value)


def _checked_shape(n: int, sy: int, sx: int, depth: int) -> VolShape:
    shape = _integer(n, "n"), _integer(sy, "sy"), _integer(sx, "sx"), _integer(depth, "depth")
    for name, size in zip(("n", "sy", "sx", "depth"), shape, strict=True):
        if size < 1:
            raise ValueError(f"Vol: {name} must be at least 1, got {size}.")
    return shape


def _position(value: int, size: int, name: str) -> int:
    position = _integer(value, name)
    if not 0 <= position < size:
        raise IndexError(f"Vol: {name} must be from 0 to {size - 1}, got {position}.")
    return position


def _to_float32(values: NDArray[Any], name: str) -> Floats:
    try:
        with np.errstate(over="raise", under="ignore"):
            return values.astype(np.float32, copy=False)
    except FloatingPointError:
        raise ValueError(f"Vol: {name} holds a value that is too large for float32.") from None


def _number(value: float, name: str) -> np.float32:
    array = as_numeric(value, name)
    if array.ndim:
        hint = " Pass an array as data=." if name == "fill" else ""
        raise TypeError(f"Vol: {name} must be one number, got shape {array.shape}.{hint}")
    return np.float32(_to_float32(array, name).item())


def _flat_values(values: ArrayLike, shape: VolShape, name: str) -> Floats:
    """Flatten values that are flat, a row per sample, or of `shape` but for axes of length 1.

    Any other shape of the right size most likely has its axes in another order.
    """
    array = as_numeric(values, name)
    size = math.prod(shape)
    layouts = [(size,), (shape[0], size // shape[0]), shape]
    if array.squeeze().shape not in [tuple(s for s in layout if s != 1) for layout in layouts]:
        raise ValueError(
            f"Vol: expected {name} to be {size} values, flat or as (n, sy, sx, depth) = {shape}; "
            f"got shape {array.shape}."
        )
    return _to_float32(array, name).reshape(-1)


def _noise(size: int, std: float, seed: int | np.random.Generator | None) -> Floats:
    deviation = _number(std, "std")
    if not 0 <= deviation < math.inf:
        raise ValueError(f"Vol: std must be finite and at least 0, got {std}.")
    return np.random.default_rng(seed).standard_normal(size, dtype=np.float32) * deviation


def _json_values(w: object, size: int) -> list[Any]:
    """List the values of `w`, which JavaScript writes as an object when it is a typed array."""
    if isinstance(w, Mapping):
        try:
            w = [w[str(i)] for i in range(size)]  # Old versions of node add other keys.
        except KeyError as error:
            raise ValueError(f"Vol.from_json: w lacks value {error} of {size}.") from None
    if not isinstance(w, list):
        raise TypeError(f"Vol.from_json: w is a {type(w).__name__}, not a list or a dict.")
    if nulls := sum(value is None for value in w):
        warn(
            f"Vol.from_json: read {nulls} null values as 0, as ConvNetJS does. "
            "JavaScript writes null for NaN and infinity."
        )
    return [0.0 if value is None else value for value in w]
