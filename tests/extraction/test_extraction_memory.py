import subprocess
import sys

import pytest

# In a process of its own, as the kernel caches read their limits once.
GROWTH = """
import os
os.environ.pop("ONEDNN_PRIMITIVE_CACHE_CAPACITY", None), os.environ.pop("LRU_CACHE_CAPACITY", None)
import numpy as np, torch
from xvecflow.extraction.extractor import Extractor
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.graph import build_graph

text = '''input name=input
resnet-layer name=r channels=8 blocks=2 stride=2
stats-layer name=stats config=mean(0:1:1:999)
output-layer name=output'''
network = Network(build_graph(text, "", feat_dim=80, num_targets=2))
extractor = Extractor(network, ["stats"], torch.device("cpu"))

def pages_after(lengths):
    for length in lengths:
        list(extractor.extract([np.zeros((length, 80), np.float32)]))
    return int(open("/proc/self/statm").read().split()[1])

before = pages_after(range(500, 480, -1))
print((pages_after(range(480, 280, -1)) - before) * os.sysconf("SC_PAGESIZE") / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_each_new_length():
    done = subprocess.run([sys.executable, "-c", GROWTH], capture_output=True, check=True)
    assert float(done.stdout) < 10
