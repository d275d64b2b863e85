"""Running a function in a new interpreter, which may crash or hang without harm to pytest."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 180  # enough for a cold cache on a busy machine; only a hang uses it up

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or file modes")


def start(code, *, env=None, launcher=(), options=(), cwd=ROOT):
    """Start Python on some code. A variable that is None in `env` is removed."""
    variables = {**os.environ, "PYTHONFAULTHANDLER": "1", **(env or {})}
    return subprocess.Popen(
        [*launcher, sys.executable, *options, "-c", code],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, time_limit=TIME_LIMIT):
    """Wait for a process from `start`, and fail the test if it hangs."""
    try:
        stdout, stderr = process.communicate(timeout=time_limit)
    except BaseException:
        for ending in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                getattr(os, "killpg", os.kill)(process.pid, ending)
                process.wait(5)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def output_of(process, time_limit=TIME_LIMIT):
    done = finish(process, time_limit)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def call_of(function, *args):
    """Return code that calls a module's function, and keeps what it returns as `result`."""
    return f"from {function.__module__} import {function.__name__} as f\nresult = f(*{args!r})"


def in_new_process(function, *args, before="", time_limit=TIME_LIMIT, **options):
    """Return `function(*args)`. The code in `before` runs ahead of any import."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result")
        keep = f"import pickle\nwith open({str(path)!r}, 'wb') as file: pickle.dump(result, file)"
        output_of(start("\n".join([before, call_of(function, *args), keep]), **options), time_limit)
        return pickle.loads(path.read_bytes())


def compile_timers():
    """On a cold cache, a timer outlives each compile by some seconds, to end the idle workers."""
    return [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]


def listed_threads():
    """Count the threads that a program sees, which helpers are not among."""
    return len(set(threading.enumerate()) - set(compile_timers()))


def running_threads():
    """Count the threads that Python has started, helpers too."""
    return len(sys._current_frames().keys() - {timer.ident for timer in compile_timers()})
