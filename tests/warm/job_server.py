"""Forks each job from a process that has imported the heavy libraries, but nothing of ours."""

import importlib
import json
import os
import runpy
import socket
import socketserver
import sys
import traceback

_LIBRARIES = ("torch._dynamo", "scipy.signal", "scipy.optimize", "pydantic.main", "soundfile")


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
        for name in _LIBRARIES:
            importlib.import_module(name)
        server.serve_forever()
