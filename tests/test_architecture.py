"""The rules that hold the package's shape, read from its source."""

import ast
import functools
import graphlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jitnet as jn

PACKAGE = Path(jn.__file__).parent
# A module may import from its own line and from those above it.
ORDER = [
    {"version", "errors"},
    {"support"},
    {"runtime"},
    {"kernels"},
    {"vol", "graph", "weights"},
    {"engine"},
    {"layers"},
    {"losses", "evaluation", "schedules"},
    {"data"},
    {"net"},
    {"training", "gradcheck"},
    {"formats"},
    {"serving"},
    {"datasets", "plot", "sklearn", "text"},
    {"__init__"},
    {"__main__"},
]
RANK = {name: rank for rank, names in enumerate(ORDER) for name in names}
OFF_THE_COMPUTE_PATH = {"evaluation", "formats", "datasets", "plot", "sklearn", "gradcheck"}
BLAS = {"dot", "vdot", "matmul", "inner", "tensordot", "einsum", "linalg", "convolve", "correlate"}


@functools.cache
def modules():
    """List each file's path, the part of the package that it is in, and its syntax tree."""
    paths = (path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py")))
    return [(p, Path(p.parts[0]).stem, ast.parse((PACKAGE / p).read_bytes())) for p in paths]


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would escape this check"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def ranks_imported(tree):
    for top, *rest in imported(tree):
        if top == "jitnet":
            yield RANK.get(rest[0] if rest else "", RANK["__init__"])


def uses_blas(tree):
    return any(
        isinstance(node, ast.MatMult) or (isinstance(node, ast.Attribute) and node.attr in BLAS)
        for node in ast.walk(tree)
    ) or any(
        top == "scipy" or (top == "numpy" and BLAS & set(rest)) for top, *rest in imported(tree)
    )


def test_imports_point_only_upwards():
    assert {part for _, part, _ in modules()} <= set(RANK), "give the new module a place in ORDER"
    wrong = [
        f"{path} imports from {sorted(ORDER[rank])}"
        for path, part, tree in modules()
        for rank in ranks_imported(tree)
        if rank > RANK[part]
    ]
    assert not wrong


def module_name(path):
    return ".".join(("jitnet", *path.with_suffix("").parts)).removesuffix(".__init__")


def test_no_modules_import_in_a_circle():
    trees = {module_name(path): tree for path, _, tree in modules()}

    def module_of(parts):
        return name if (name := ".".join(parts)) in trees else ".".join(parts[:-1])

    needs = {
        name: {module_of(parts) for parts in imported(tree) if parts[0] == "jitnet"} - {name}
        for name, tree in trees.items()
    }
    needs["jitnet.training.callbacks"].remove("jitnet.training.trainer")  # only an annotation
    assert "jitnet.training.learner" in needs["jitnet.training.fit"]
    graphlib.TopologicalSorter(needs).prepare()


def foreign_private_stores(tree):
    """Yield each assignment to a private attribute of anything but `self` or a new instance."""
    for node in ast.walk(tree):
        is_store = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_store and node.attr[0] == "_" != node.attr[1] and ast.unparse(node.value) != "self":
            yield node


def test_no_object_sets_anothers_private_state():
    """Instances of one class may, so the attribute must be one that its own file sets on `self`."""
    assert list(foreign_private_stores(ast.parse("net._seed = 1")))
    wrong = [
        f"{path}:{node.lineno}"
        for path, _, tree in modules()
        for node in foreign_private_stores(tree)
        if ast.unparse(node.value) != "MPI" and f"self.{node.attr}" not in ast.unparse(tree)
    ]
    assert not wrong


def test_only_layers_know_of_residual_blocks():
    """An importer may make one, as any user may."""
    knowing = {
        part
        for path, part, tree in modules()
        if "huggingface" not in path.parts
        for node in ast.walk(tree)
        if "Residual" in (getattr(node, "id", None), getattr(node, "attr", None))
    }
    assert knowing <= {"layers"}


def test_few_modules_lie_loose_at_the_top():
    assert len(list(PACKAGE.glob("*.py"))) <= 9


def test_only_the_runtime_compile_anything():
    compilers = {"njit", "jit", "vectorize", "guvectorize", "extending", "ir"}
    users = {
        part
        for _, part, tree in modules()
        for top, *rest in imported(tree)
        if top in ("numba", "llvmlite") and compilers & set(rest)
    }
    assert users == {"runtime"}


def test_no_blas_is_on_the_compute_path():
    computing = [module for module in modules() if module[1] not in OFF_THE_COMPUTE_PATH]
    assert not [str(path) for path, _, tree in computing if uses_blas(tree)]


@pytest.mark.parametrize("code", ["a @ b", "a @= b", "np.dot(a, b)", "from numpy import einsum"])
def test_the_search_for_blas_finds_it(code):
    assert uses_blas(ast.parse(code))


def test_importing_needs_no_extra_and_compiles_nothing(tmp_path):
    script = "import sys, jitnet; print(*sys.modules)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert not {"matplotlib", "mpi4py", "onnx", "pandas", "sklearn", "torch"} & set(loaded.split())
    assert not list(tmp_path.iterdir())


def test_everything_exported_exists():
    for module in (jn, jn.losses, jn.schedules, jn.datasets):
        assert not [name for name in module.__all__ if not hasattr(module, name)]
