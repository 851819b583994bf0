"""The job server of a local run: server.py DESCRIPTOR, of a listening socket."""

import sys

from xvecflow.workflow.jobs.fork_server import serve

serve(int(sys.argv[1]))
