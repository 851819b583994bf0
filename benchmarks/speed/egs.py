"""One shuffled archive of examples. Kaldi is given our choice of chunks, untimed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Selection
from xvecflow.egs.folder import EgsFolder, archive_name

from .agreement import require_equal
from .commands import LOG, job, run
from .inputs import SOURCE, Dataset, Inputs
from .kaldi_tables import write_lines
from .timing import Side, StageBenchmark

FRAMES = 300
KALDI_ARCHIVE = "egs.ark"
_EXAMPLES = 60_000


@dataclass(frozen=True)
class Draw:
    data: Dataset
    examples: int

    @property
    def folder(self) -> Path:
        return Path(f"draw-{self.examples}")

    @property
    def egs(self) -> EgsFolder:
        return EgsFolder(self.folder / "egs")


def prepare(inputs: Inputs) -> StageBenchmark:
    idle, full = (draw(inputs.training, count) for count in (1, inputs.scaled(_EXAMPLES, 100)))
    sides = [Side("ours", _ours), Side("kaldi", kaldi_egs)]
    return StageBenchmark(
        f"{full.examples:,} examples of {FRAMES} frames", sides, idle, full, _check
    )


def draw(data: Dataset, examples: int) -> Draw:
    """Make our archive, and list its chunks as Kaldi's ranges."""
    drawn = Draw(data, examples)
    if not drawn.folder.exists():
        run(_ours(drawn, drawn.folder), drawn.folder)
        _, entries = drawn.egs.locations()
        keys = data.shard.utterances
        ranges = sorted(
            f"{keys[entries[utterance]]} 0 1 {start} {length} {speaker}"
            for utterance, start, length, speaker in drawn.egs.examples(archive_name(0)).tolist()
        )
        write_lines(drawn.folder / "ranges", ranges)
        # The program fails on an utterance that has no range.
        used = {line.split()[0] for line in ranges}
        listed = data.ark.with_suffix(".scp").read_text().splitlines()
        write_lines(drawn.folder / "feats.scp", (row for row in listed if row.split()[0] in used))
    return drawn


def kaldi_egs(drawn: Draw, out: Path) -> str:
    speakers = len(drawn.egs.summary().speakers)
    return (
        f"nnet3-xvector-get-egs --compress=true --num-pdfs={speakers} {drawn.folder}/ranges"
        f" scp:{drawn.folder}/feats.scp ark:{out}/unshuffled.ark\n"
        f"nnet3-shuffle-egs --srand=1 ark:{out}/unshuffled.ark ark:{out}/{KALDI_ARCHIVE}\n"
        f"rm {out}/unshuffled.ark"
    )


def _ours(drawn: Draw, out: Path) -> str:
    settings = EgsSettings(
        min_frames=FRAMES,
        max_frames=FRAMES,
        min_utterance_frames=FRAMES,
        archives=1,
        examples_per_archive=drawn.examples,
        # The fewest that keep the trainer's validation short.
        heldout_utterances=1,
    )
    return job(
        *("make_egs", out),
        clean=[drawn.data.shard.path],
        augmented=[],
        output=out / "egs",
        data=Selection(source=SOURCE),
        egs=settings,
    )


def _check(outs: Mapping[str, Path]) -> str:
    egs = EgsFolder(outs["ours"] / "egs")
    shuffled = re.findall(r"Shuffled order of (\d+)", (outs["kaldi"] / LOG).read_text())
    require_equal("their examples", [str(len(egs.examples(archive_name(0))))], shuffled)
    sizes = egs.summary().archive_bytes, (outs["kaldi"] / KALDI_ARCHIVE).stat().st_size
    return "as many examples, in {:.3g} MB and {:.3g} MB".format(*(size / 1e6 for size in sizes))
