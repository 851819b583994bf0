"""The tutorial's commands work, and print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from projects import ROOT

PAGE_HOME = "/home/you"
SEPARATOR = "--- next command ---\n"


def commands_and_output():
    """Return each command of the page's console blocks, with the lines shown under it."""
    page = (ROOT / "docs/tutorial.md").read_text()
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", page, re.M | re.S))
    parts = re.split(r"^\$ ", sessions, flags=re.M)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, parts)]


def shape(line):
    """Drop what varies between CPUs: measured figures, and so the alignment and the best back end.

    Whole numbers, which count files and jobs, are kept.
    """
    line = re.sub(r"\[[#-]+\]|\d+:\d\d:\d\d", "PROGRESS", line)
    line = re.sub(r"[<>+-]?(\d+\.\d+%?|\d+%)", "FIGURE", line.removesuffix("*"))
    return " ".join(re.sub(r"--+", "--", line).split())


def test_the_commands_print_what_the_page_shows(tmp_path):
    steps = commands_and_output()
    script = "".join(f"{command}\necho '{SEPARATOR.strip()}'\n" for command, _ in steps)
    # Training on every core would crawl while other tests share them.
    script = script.replace("--cores all", "--cores 1")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=ROOT,
        env=os.environ | {"HOME": str(tmp_path), "PATH": path, "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    assert "WARNING" not in done.stdout
    outputs = done.stdout.replace(str(tmp_path), PAGE_HOME).split(SEPARATOR)[:-1]

    for (command, shown), output in zip(steps, outputs, strict=True):
        printed = [shape(line) for line in output.splitlines()]
        expected = [shape(line) for line in shown]
        if "..." in expected:
            assert set(expected) - {"..."} <= set(printed), f"$ {command}\n{output}"
        else:
            assert printed == expected, f"$ {command}\n{output}"
    assert (tmp_path / "tutorial/results/report.html").is_file()
