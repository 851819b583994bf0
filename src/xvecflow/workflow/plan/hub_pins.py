"""The commits of models on the hub, which stay fixed for a working directory."""

from pathlib import Path

import yaml

from xvecflow.config.yaml_files import read_yaml
from xvecflow.formats.atomic import write_text
from xvecflow.formats.versioned import Format, damaged

HUB_PIN_FORMAT = Format("pinned-models", 1)

_HEADER = """\
# The commit that each model on the hub had when this working directory first used it.
# Delete a line to take that model's latest, and rerun what depends on it.
"""


class HubPins:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored = HUB_PIN_FORMAT.check(file, read_yaml(file)) if file.exists() else {}
        if not all(isinstance(commit, str) for commit in self._stored.values()):
            raise damaged(file, "a line has no commit")
        self.commits = dict(self._stored)

    def locate(self, address: str) -> Path:
        """Return the model's files, which are downloaded unless they are cached."""
        from xvecflow.models.pretrained.sources import locate

        path, self.commits[address] = locate(address, self.commits.get(address))
        return path

    def save(self) -> None:
        if self.commits != self._stored:
            stamped = HUB_PIN_FORMAT.stamp(self.commits)
            write_text(self._file, _HEADER + yaml.safe_dump(stamped, sort_keys=False))
