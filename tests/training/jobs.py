"""Small trainings, run in this process or as the workflow runs them."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from stored import egs_of, store, utterances_of

from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.training.stage import train_network
from xvecflow.workflow.jobs.step import flags

SCRIPT = Path(__file__).parents[2] / "scripts" / "train_network.py"
PATIENCE = 180

# Dropout makes the random state matter.
XCONFIG = """
input dim=${feat_dim} name=input
relu-batchnorm-dropout-layer name=frames input=Append(-1,0,1) dim=16 dropout-proportion=0.1
stats-layer name=stats config=mean+stddev(0:1:1:10000)
relu-batchnorm-layer name=embed dim=16
output-layer name=output dim=${num_targets}
"""
# No chunk's loss depends on the others in its batch, or on chance.
PLAIN_XCONFIG = """
input dim=${feat_dim} name=input
tanh-layer name=frames input=Append(-1,0,1) dim=16
stats-layer name=stats config=mean+stddev(0:1:1:10000)
tanh-layer name=embed dim=16
output-layer name=output dim=${num_targets}
"""
# Every technique that adds state, or depends on the step.
EVERYTHING = {
    "loss": "am",
    "subcenters": 2,
    "final_batch_size": 25,
    "spec_augment": {"time_masks": 2, "frequency_masks": 1, "max_bins": 1},
    "average": 0.5,
    "colouring": 1,
}


def small_corpus(folder):
    """Three archives, whose size no batch or share divides."""
    shards = store(folder, utterances_of({f"s{n}": [60] * 10 for n in range(8)}), shards=2)
    sizes = {"archives": 3, "examples_per_archive": 101, "lengths": 2}
    egs = egs_of(folder / "egs", shards, min_frames=20, max_frames=40, **sizes)
    return {"egs": egs, "shards": shards}


class Job:
    def __init__(self, folder, corpus, xconfig=XCONFIG, nodes=1, **changes):
        usual = {"device": "cpu", "epochs": 3, "batch_size": 15, "lr": 0.02}
        self.folder, self.log = folder / "trained", folder / "log"
        self.arguments = corpus | {
            "finished": self.folder / "finished",
            "key": "key",
            "name": "m",
            "xconfig": xconfig,
            "features": FeatureSettings(num_mel_bins=8),
            "train": TrainSettings(**usual | changes),
            "nodes": nodes,
        }
        folder.mkdir(exist_ok=True)

    @property
    def weights(self):
        return (self.folder / "model" / "weights.safetensors").read_bytes()

    @property
    def saved_step(self):
        saved = self.folder.glob("checkpoints/step-*")
        return max((int(path.name.split("-")[1]) for path in saved), default=0)

    def run_here(self):
        train_network(**self.arguments)
        return self

    def run(self):
        with self.started() as running:
            status, terminal = running.end()
        assert status == 0, terminal
        return self

    @contextmanager
    def started(self):
        terminal = self.log.with_name("terminal")
        # A node's threads, of which each rank gets one.
        threads = self.arguments["train"].ranks // self.arguments["nodes"]
        with terminal.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, SCRIPT, *flags(**self.arguments, log=self.log)],
                stdout=file,
                stderr=file,
                cwd=self.log.parent,
                env=os.environ | {"OMP_NUM_THREADS": str(threads)},
                start_new_session=True,
            )
        running = Running(self, process, terminal)
        try:
            yield running
        finally:
            running.look()
            for each in running.family:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


class Running:
    def __init__(self, job, process, terminal):
        self.job, self.process, self._terminal = job, process, terminal
        self._parent = psutil.Process(process.pid)
        self.family = {self._parent}

    def look(self):
        with suppress(psutil.NoSuchProcess):
            self.family |= set(self._parent.children(recursive=True))

    def wait_for_checkpoint(self):
        before = self.job.saved_step
        wait_until(lambda: self.job.saved_step > before or self.process.poll() is not None)
        assert self.process.poll() is None, self._terminal.read_text()
        self.look()

    def rank(self, number):
        (found,) = (each for each in self.family if each.environ().get("RANK") == str(number))
        return found

    def end(self):
        """Wait for the job and all that it started; return its status and what it showed."""
        status = self.process.wait(PATIENCE)
        wait_until(lambda: not any(map(_is_alive, self.family)), seconds=20)
        return status, self._terminal.read_text()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
