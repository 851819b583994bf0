"""Many clients identify recordings through `xvecflow serve`: errors, answers, memory and speed."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx2
import psutil
from measure import print_beside_target

from xvecflow import Gallery
from xvecflow.cli.batch import open_system
from xvecflow.recognition.audio_warnings import AudioWarnings
from xvecflow.recognition.inputs import list_enrolled

XVECFLOW = [sys.executable, "-c", "from xvecflow.cli import main; main()"]
LEAST_SHARE = 0.8
MOST_GROWTH_PERCENT = 5


@contextmanager
def serving(system: str, gallery: Path, clients: int) -> Iterator[tuple[str, psutil.Process]]:
    command = [*XVECFLOW, "serve", system, f"--gallery={gallery}", "--device=cpu", "--port=0"]
    command += [f"--max-queue={max(32, clients)}"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            for line in server.stderr:
                if found := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
                sys.stderr.write(line)
            else:
                sys.exit("The server did not start.")
            reader.submit(sys.stderr.writelines, server.stderr)
            yield found[0], psutil.Process(server.pid)
        finally:
            server.terminate()


def ask_all(
    client: httpx2.Client, files: Sequence[str], clients: int
) -> list[tuple[dict[str, object] | None, float]]:
    """Return each file's answer, or None if its request failed, and the seconds that it took."""

    def ask(path: str) -> tuple[dict[str, object] | None, float]:
        started = time.perf_counter()
        try:
            response = client.post("/identify", files={"file": (path, Path(path).read_bytes())})
            (answer,) = response.raise_for_status().json()
        except httpx2.HTTPError as error:
            print(f"{path}: {error}", file=sys.stderr)
            answer = None
        return answer, time.perf_counter() - started

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(ask, files))


def measure(source: str, corpus: Path, most_files: int, clients: int, rounds: int) -> None:
    speakers = list_enrolled(corpus, AudioWarnings())
    others = [each.location for own in speakers.values() for each in own[1:]]
    files = others[:: max(1, len(others) // most_files)][:most_files]
    with tempfile.TemporaryDirectory() as folder, open_system(source, "cpu", None, False) as system:
        gallery = Gallery(Path(folder, "people.db"), create=True)
        for name, own in speakers.items():
            gallery.enroll(system, name, own[0])
        command = [*XVECFLOW, "identify", source, gallery.path, *files, "--json", "--device=cpu"]
        expected = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        errors = wrong = 0
        shares, megabytes = [], []
        lines = ["round  offline files/s  server files/s  median wait, s  server's MB"]
        with (
            serving(source, gallery.path, clients) as (url, server),
            httpx2.Client(base_url=url, timeout=600, trust_env=False) as client,
        ):
            # The two alternate, so that a change in the machine's load falls on both.
            for number in range(rounds + 1):
                started = time.perf_counter()
                for path in files:
                    system.identify(gallery, path, top=3)
                between = time.perf_counter()
                answers, waits = zip(*ask_all(client, files, clients), strict=True)
                offline, served = between - started, time.perf_counter() - between
                errors += answers.count(None)
                wrong += sum(a not in (None, e) for a, e in zip(answers, expected, strict=True))
                shares.append(offline / served)
                megabytes.append(server.memory_info().rss / 1e6)
                lines.append(
                    f"{number or 'warm':>5}{len(files) / offline:17.2f}{len(files) / served:16.2f}"
                    f"{median(waits):16.2f}{megabytes[-1]:13.0f}"
                )
    print(f"{clients} clients, {len(files)} files a round, {len(speakers)} people enrolled")
    print(*lines, sep="\n")
    print_beside_target("failed requests", errors, 0)
    print_beside_target("answers that differ from the command's", wrong, 0)
    growth = 100 * (max(megabytes[1:]) / megabytes[0] - 1)
    print_beside_target("growth of memory after warming up, %", growth, MOST_GROWTH_PERCENT)
    share = median(shares[1:])
    verdict = "met" if share >= LEAST_SHARE else "MISSED"
    print(f"{'share of offline throughput':<44}{share:10.3g}   at least {LEAST_SHARE:<5g}{verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system")
    parser.add_argument("corpus", type=Path, help="a folder for each speaker, with several files")
    parser.add_argument("--files", type=int, default=200, help="how many to send in each round")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5, help="besides one to warm up")
    given = parser.parse_args()
    measure(given.system, given.corpus, given.files, given.clients, given.rounds)
