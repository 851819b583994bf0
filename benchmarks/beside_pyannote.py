"""The DER of `xvecflow diarize` and of pyannote's pipeline, with segmentation-3.0 and CAM++.

pyannote's threshold and bridged pause are chosen on dev for each kind of recording, and xvecflow
runs as it is. The corpus has meetings/, dev-conversations/ and test-conversations/.
"""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from measure import require_new
from real_recordings import Command, Turns, der
from speed import pyannote_pipeline
from speed.diarize import join_conversations, write_campplus
from speed.toolkits import ONNX

from xvecflow.formats.rttm import Span, Turn, read_rttm, read_uem
from xvecflow.metrics.der import compare, total_errors

THRESHOLDS = (0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 1.0)
PAUSES = (0, 0.5, 1.0, 1.25, 1.5, 2.0)
JOINED_SECONDS = 600


class Sides:
    def __init__(self, folder: Path, reference: Turns, scored: dict[str, list[Span]]) -> None:
        write_campplus(models := folder / "models")
        options = ["--segmentation", str(pyannote_pipeline.SEGMENTATION), "--device", "cpu"]
        self._ours = Command(str(models / "system"), folder, options)
        self._pipeline = pyannote_pipeline.open_pipeline(models / ONNX)
        # It then keeps a recording's segmentation and embeddings in the recording's dictionary.
        self._pipeline.training = True
        self._reference, self._scored = reference, scored

    def compare(self, kind: str, dev: Sequence[Path], test: Sequence[Path]) -> None:
        recordings = {path: pyannote_pipeline.recording(path) for path in (*dev, *test)}
        wrong = {}
        for threshold in THRESHOLDS:
            found = self._pyannote((recordings[path] for path in dev), threshold)
            wrong |= {(threshold, pause): self._wrong(_bridged(found, pause)) for pause in PAUSES}
        threshold, pause = min(wrong, key=wrong.__getitem__)
        print(f"{kind}: pyannote's threshold is {threshold}, and its min_duration_off {pause}")
        for part, paths in (("dev", dev), ("test", test))[: 1 + bool(test)]:
            found = self._pyannote((recordings[path] for path in paths), threshold)
            reference = {name: self._reference[name] for name in found}
            for side, turns in (
                ("xvecflow", self._ours.diarize(paths)),
                ("pyannote", _bridged(found, pause)),
                ("pyannote, with no pause bridged", _bridged(found, 0)),
            ):
                der(f"  {part}, {side}", reference, turns, self._scored)

    def _pyannote(self, recordings: Iterable[dict[str, Any]], threshold: float) -> dict[str, Any]:
        pyannote_pipeline.with_settings(self._pipeline, threshold, 0)
        return {each["uri"]: self._pipeline.apply(each) for each in recordings}

    def _wrong(self, found: Turns) -> float:
        return total_errors(
            compare(self._reference[name], turns, self._scored.get(name)).errors
            for name, turns in found.items()
        ).wrong


def _bridged(annotations: Mapping[str, Any], pause: float) -> Turns:
    """Take the pipeline's last step, which is all that `min_duration_off` changes."""
    return {
        name: [Turn(*span, who) for span, _, who in each.support(pause).itertracks(True)]
        for name, each in annotations.items()
    }


def main(corpus: Path, folder: Path, most: int) -> None:
    require_new(folder)
    folder.mkdir(parents=True, exist_ok=True)
    meetings, joined = corpus / "meetings", folder / "joined.wav"
    dev, test = corpus / "dev-conversations", corpus / "test-conversations"
    reference = {joined.stem: join_conversations(dev, JOINED_SECONDS, joined)}
    for each in (meetings, dev, test):
        reference |= read_rttm(each / "reference.rttm")
    sides = Sides(folder, reference, read_uem(meetings / "reference.uem"))
    held_out = sorted(meetings.glob("tst*.opus"))
    sides.compare("meetings", sorted(set(meetings.glob("*.opus")) - set(held_out)), held_out)
    sides.compare("conversations", *(sorted(each.glob("*.opus"))[:most] for each in (dev, test)))
    sides.compare("joined conversations", [joined], [])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, for the models and the joined audio")
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--most", type=int, default=20, help="conversations of dev, and of test")
    asked = parser.parse_args()
    main(asked.corpus, asked.folder, asked.most)
