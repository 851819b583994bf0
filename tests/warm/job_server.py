"""Forks each job from a process that has imported all that the scripts need."""

import gc
import importlib
import json
import os
import re
import runpy
import socket
import socketserver
import sys
import traceback
from pathlib import Path

_SCRIPTS = Path(__file__).parents[2] / "scripts"
# What the scripts import only once they run.
_LATER = ("torch._dynamo", "scipy.optimize", "sklearn.manifold", "xvecflow.training.trainer")


class _Job(socketserver.StreamRequestHandler):
    def handle(self):
        _, descriptors, *_ = socket.recv_fds(self.request, 1, 3)
        for stream, descriptor in enumerate(descriptors):
            os.dup2(descriptor, stream)
        sys.argv, folder, variables = json.loads(self.rfile.readline())
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        status = 0
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except SystemExit as stop:
            status = stop.code or 0
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        self.wfile.write(bytes([status]))


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    parent = os.getppid()

    def service_actions(self):
        super().service_actions()
        if os.getppid() != self.parent:
            sys.exit()


if __name__ == "__main__":
    with _Server(sys.argv[1], _Job) as server:
        print("listening", flush=True)
        scripts = "".join(path.read_text() for path in sorted(_SCRIPTS.glob("*.py")))
        for name in (*_LATER, *re.findall(r"^from (\S+) import", scripts, re.M)):
            importlib.import_module(name)
        gc.freeze()
        server.serve_forever()
