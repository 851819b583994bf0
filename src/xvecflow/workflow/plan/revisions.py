"""What stands for a stage's code in its cache key. Snakemake does not see imported code."""

import ast
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from xvecflow.formats.digests import digest

# Raise a number only when the stage gives other results from the same input. That stage and
# all after it then run again for every user, which may cost them a week of training.
REVISIONS = {
    "synthesis": 1,
    "data": 1,
    "speech": 1,
    "features": 1,
    "augment": 1,
    "egs": 1,
    "train": 1,
    "import": 1,
    "extract": 1,
    "backend": 1,
    "score": 1,
    "segment": 1,
    "diarize": 1,
    "score_diarized": 1,
    "rttm": 1,
    "evaluate": 2,
    "report": 3,
}

_ENTRY_MODULES = {
    "synthesis": "synthesis.corpus",
    "data": "corpus.datasets.stage",
    "speech": "features.detection_stage",
    "features": "features.stage",
    "augment": "augment.stage",
    "egs": "egs.stage",
    "train": "training.stage",
    "import": "system.import_stage",
    "extract": "extraction.stage",
    "backend": "backend.stage",
    "score": "backend.stage",
    "segment": "diarization.segmentation.stage",
    "diarize": "diarization.stage",
    "score_diarized": "diarization.score_stage",
    "rttm": "diarization.rttm_stage",
    "evaluate": "backend.evaluation_stage",
    "report": "report.stage",
}

PACKAGE = Path(__file__).parents[2]


def stage_revisions(follow_code: bool, package: Path = PACKAGE) -> dict[str, str]:
    if not follow_code:
        return {stage: str(number) for stage, number in REVISIONS.items()}
    read = cache(partial(_read_module, package))
    return {stage: _code_digest(module, read) for stage, module in _ENTRY_MODULES.items()}


class _Module(NamedTuple):
    texts: dict[str, str]
    imports: list[str]


def _code_digest(entry: str, read: Callable[[str], _Module]) -> str:
    """Hash the syntax of a module and of all it imports, so that comments do not count."""
    trees: dict[str, str] = {}
    waiting = [entry]
    while waiting:
        if (name := waiting.pop()) not in trees:
            trees |= read(name).texts
            waiting += read(name).imports
    return digest(trees)


def _read_module(package: Path, name: str) -> _Module:
    """Empty for an imported name that is no module."""
    file = package / f"{name.replace('.', '/')}.py"
    if not file.exists():
        return _Module({}, [])
    tree, imports = ast.parse(file.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("xvecflow."):
            origin = str(node.module).removeprefix("xvecflow.")
            imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    pages = {page.name: page.read_text() for page in file.parent.glob("templates/*")}
    return _Module({name: ast.dump(tree)} | pages, imports)
