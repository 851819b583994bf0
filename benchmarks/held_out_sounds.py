"""Dividing a corpus's noises and rooms into those for training and those for the conditions."""

import shutil
from pathlib import Path

from xvecflow.corpus.datasets.folder import audio_files

# Held out: whole kinds of noise, and the last rooms by name, as a building's are named alike.
_HELD_OUT = {"noise": 0.3, "rirs": 0.15}


def split_sounds(corpus: Path, folder: Path) -> dict[str, dict[str, str]]:
    """Copy them to `folder`/seen and `folder`/unseen, and return the config that names those."""
    for kind, share in _HELD_OUT.items():
        files = audio_files(corpus / kind)
        groups = sorted({file.relative_to(corpus / kind).parts[0] for file in files})
        unseen = groups[-max(1, round(share * len(groups))) :]
        for file in files:
            name = file.relative_to(corpus / kind)
            copy = folder / ("unseen" if name.parts[0] in unseen else "seen") / kind / name
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)
    seen, held_out = (
        {kind: str(folder / part / kind) for kind in _HELD_OUT} for part in ("seen", "unseen")
    )
    return {"augment": seen | {"music": str(corpus / "music")}, "conditions": held_out}
