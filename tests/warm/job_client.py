"""Hands a script to the job server, and ends as it does: job_client.py SOCKET SCRIPT ARGUMENT..."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        socket.send_fds(server, [b"."], [0, 1, 2])
        job = [sys.argv[2:], os.path.realpath("."), dict(os.environ)]
        server.sendall(json.dumps(job).encode() + b"\n")
        sys.exit((server.recv(1) or b"\1")[0])
