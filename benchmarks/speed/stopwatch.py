"""stopwatch.py CORES LOG COMMAND runs a command on cores such as 0,1, and prints what that took.

A child's peak memory starts from its parent's, so the parent must be a process as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    cores, log, command = sys.argv[1:]
    os.sched_setaffinity(0, set(map(int, cores.split(","))))
    to_log = [
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    shell = ["bash", "-e", "-o", "pipefail", "-c", command]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp("bash", shell, os.environ, file_actions=to_log), 0)
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
    sys.exit(bool(status))
