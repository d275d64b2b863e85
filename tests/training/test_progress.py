"""What `fit` shows on a terminal, and that it shows nothing in a pipe."""

import contextlib
import os
import subprocess
import sys

import pytest

import jitnet as jn
from tests.nets import blobs, mlp

FIT = """
import jitnet as jn
net = jn.Net(1, [jn.Dense(1)], loss="mse")
jn.Trainer(net, jn.SGD(0.1), batch_size=2).fit([1, 2, 3], [1, 2, 3], epochs=4{options})
"""


def on_a_terminal(script, **environment):
    termios = pytest.importorskip("termios", reason="there are no pseudo-terminals here")
    import fcntl
    import struct

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    command, shown = [sys.executable, "-c", script], b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | environment) as child:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while text := screen.read(4096):  # Linux ends with an OSError
                shown += text
    assert child.returncode == 0, shown.decode()
    return shown.decode()


def test_a_terminal_gets_a_bar():
    shown = on_a_terminal(FIT.format(options=""))
    assert all(part in shown for part in ("epoch 4/4", "100%", "8/8", "loss "))


def test_a_terminal_gets_nothing_when_asked():
    assert on_a_terminal(FIT.format(options=", progress=False")) == ""


def test_a_wait_for_the_compiler_is_announced_once_and_only_while_the_cache_is_cold(tmp_path):
    script = "import jitnet as jn; jn.Net(1, [jn.Activation('relu')]).predict([1])"
    cold, warm = (on_a_terminal(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (cold.count("compiling"), warm) == (1, "")
    assert "kernel 1 of " in cold and "activation_forward.relu" in cold


def test_a_pipe_gets_nothing():
    result = subprocess.run([sys.executable, "-c", FIT.format(options="")], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_a_bar_can_be_asked_for_anywhere(capsys):
    jn.Trainer(mlp(), jn.SGD()).fit(*blobs(), validation=blobs(), progress=True)
    shown = capsys.readouterr()
    assert "val_accuracy" in shown.err
    assert shown.out == ""
