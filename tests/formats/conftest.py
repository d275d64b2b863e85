import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="session")
def fixtures():
    if not os.environ.get("JITNET_FIXTURES"):
        pytest.skip("JITNET_FIXTURES does not name the folder of real ConvNetJS and DL4J files")
    return Path(os.environ["JITNET_FIXTURES"])


@pytest.fixture(scope="session")
def convnetjs():
    """Return a function that has the real ConvNetJS do some jobs; see run_convnetjs.js."""
    modules, node = os.environ.get("JITNET_CONVNETJS"), shutil.which("node")
    if not modules or not node:
        pytest.skip("needs node, and JITNET_CONVNETJS naming a node_modules with convnetjs 0.3.0")
    command = [node, Path(__file__).with_name("run_convnetjs.js"), Path(modules).resolve()]

    def run(jobs):
        done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
