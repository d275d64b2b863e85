"""From a new process to all-MiniLM-L6-v2's first embedding, against ONNX Runtime.

Both have their downloads, their bytecode and their kernels from an earlier run. It needs Linux,
whose account of a process's peak memory leaves out that of its parent.
"""

import compileall
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ..costs import Costs, peak_memory, race_costs
from ..timing import best_step
from .embed import MODEL, QUERY, onnx_file
from .language import folder_of

SCRIPTS = {
    "onnxruntime": """
import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file({folder!r} + "/tokenizer.json")
tokenizer.no_padding()
ids = np.array([tokenizer.encode({query!r}).ids])
feed = dict(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
InferenceSession({onnx!r}).run(None, feed)
""",
    "jitnet": """
import jitnet as jn

jn.TextModel({folder!r}).embed({query!r})
""",
}
STATUS = "print(open('/proc/self/status').read())"


def costs_of(script: str) -> Costs:
    run = partial(subprocess.check_output, [sys.executable, "-c", script + STATUS], text=True)
    milliseconds = best_step(run, 1000)
    return {"time, ms": milliseconds} | peak_memory(run())


def report(rounds: int = 3) -> dict[str, float]:
    compileall.compile_dir(Path(find_spec("jitnet").origin).parent, quiet=1)
    given = {"folder": folder_of(MODEL), "onnx": onnx_file(), "query": QUERY}
    scripts = {name: script.format(**given) for name, script in SCRIPTS.items()}
    return race_costs({name: partial(costs_of, each) for name, each in scripts.items()}, rounds)
