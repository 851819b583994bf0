import subprocess
import sys

# A new process, since only the first session changes anything.
FIRST_SESSION = """
import torch
from xvecflow.models.runtime.graph import FEATURES, Graph

def is_flushed():
    return float(torch.tensor(1e-30) * 1e-10) == 0

assert not is_flushed() and torch.set_flush_denormal(True)
Graph().compile([FEATURES], threads=1)
assert is_flushed()
"""


def test_a_session_leaves_torch_flushing_denormals():
    subprocess.run([sys.executable, "-c", FIRST_SESSION], check=True)
