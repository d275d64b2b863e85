"""What the derivations share: showing source, checking results, and drawing matrices."""

import inspect
import textwrap

import numpy as np
from IPython.display import Markdown, display


def show(*functions):
    """Display the source of functions or passes, read from the installed library."""
    sources = (textwrap.dedent(inspect.getsource(function)) for function in functions)
    display(Markdown("```python\n" + "\n\n".join(sources) + "```"))


def made_from(kernel, name):
    """Return the function that a factory built into a pass under this name."""
    return inspect.getclosurevars(inspect.unwrap(kernel)).nonlocals[name]


def flat(array):
    """Copy an array into what a pass takes: a flat float32 buffer."""
    return np.array(array, np.float32).ravel()


def empty(size):
    """Make a buffer for a pass to overwrite. What it misses stays NaN, and fails a check."""
    return np.full(size, np.nan, np.float32)


def finite_differences(function, array, step=1e-6):
    """Measure the slope of `function()` along each element of a float64 array that it reads."""
    slopes = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        value = array[index]
        array[index] = value + step
        above = function()
        array[index] = value - step
        below = function()
        array[index] = value
        slopes[index] = (above - below) / (2 * step)
    return slopes


def agree(title, expected, **results):
    """Assert that each result equals `expected` to float32's precision, and say how closely."""
    expected, errors = np.ravel(expected), []
    for name, result in results.items():
        assert np.size(result) == expected.size, f"{title}: {name} has another size"
        error = np.abs(np.ravel(result) - expected).max() / np.abs(expected).max()
        assert error < 1e-5, f"{title}: {name} is off by {error:.1e}"
        errors.append(f"{name} {error:.0e}")
    print(f"{title}: relative error of {', '.join(errors)}")


def draw_matrix(ax, matrix, title, marked=(), color="gold"):
    """Draw a matrix as a table of numbers, and colour the cells that the index `marked` picks."""
    matrix = np.atleast_2d(matrix)
    chosen = np.zeros(matrix.shape, bool)
    if marked != ():
        chosen[marked] = True
    for (row, column), value in np.ndenumerate(matrix):
        corners = column + np.array([0, 1, 1, 0]), row + np.array([0, 0, 1, 1])
        ax.fill(*corners, facecolor=color if chosen[row, column] else "white", edgecolor="gray")
        ax.text(column + 0.5, row + 0.5, f"{value + 0:g}", ha="center", va="center")
    rows, columns = matrix.shape
    ax.set(title=title, aspect="equal", xlim=(-0.1, columns + 0.1), ylim=(rows + 0.1, -0.1))
    ax.set_axis_off()


def draw_graph(ax, title, nodes, edges, marked=()):
    """Draw boxes `name: (x, y, text)` and arrows `(start, end)` or `(start, end, text)`."""
    boxes = {}
    for name, (x, y, text) in nodes.items():
        box = {"boxstyle": "round,pad=0.4", "fc": "gold" if name in marked else "w", "ec": "gray"}
        boxes[name] = ax.text(x, y, text, ha="center", va="center", bbox=box).get_bbox_patch()
    for start, end, *texts in edges:
        tail, head = np.array(nodes[start][:2]), np.array(nodes[end][:2])
        arrow = {"arrowstyle": "-|>", "color": "gray", "patchA": boxes[start], "patchB": boxes[end]}
        ax.annotate("", head, tail, arrowprops=arrow)
        for text in texts:
            blank = {"fc": "w", "ec": "none", "pad": 1.5}
            ax.text(*(tail + head) / 2, text, ha="center", va="center", color="C0", bbox=blank)
    xs, ys, _ = zip(*nodes.values(), strict=True)
    ax.set(title=title, xlim=(min(xs) - 0.5, max(xs) + 0.5), ylim=(min(ys) - 0.4, max(ys) + 0.4))
    ax.set_axis_off()
