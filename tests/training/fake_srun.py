"""Stands in for srun: its tasks are local processes, which meet on loopback."""

import argparse
import os
import subprocess
import sys
import threading
import time

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--nodes", "--ntasks", "--ntasks-per-node", "--kill-on-bad-exit", "--wait"):
    parser.add_argument(flag, type=int)
for flag in ("--cpu-bind", "--export", "--input"):
    parser.add_argument(flag)
parser.add_argument("command", nargs=argparse.REMAINDER)
given = parser.parse_args()
assert given.ntasks == given.nodes * given.ntasks_per_node

tasks = [
    subprocess.Popen(
        given.command,
        stdin=subprocess.PIPE,
        bufsize=0,
        env=os.environ
        | {
            "SLURM_NODEID": str(number),
            "SLURM_LAUNCH_NODE_IPADDR": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "NODE_DISK": f"{os.environ['NODE_DISKS']}/{number}",
        },
    )
    for number in range(given.ntasks)
]


def broadcast_stdin():
    while data := os.read(0, 4096):
        for task in tasks:
            task.stdin.write(data)
    for task in tasks:
        task.stdin.close()


threading.Thread(target=broadcast_stdin, daemon=True).start()
all_ran_at = time.monotonic()
while None in (statuses := [task.poll() for task in tasks]):
    if set(statuses) == {None}:
        all_ran_at = time.monotonic()
    if (given.kill_on_bad_exit and any(statuses)) or time.monotonic() > all_ran_at + given.wait:
        for task in tasks:
            task.terminate()
        break
    time.sleep(0.05)
sys.exit(max(abs(task.wait()) for task in tasks))
