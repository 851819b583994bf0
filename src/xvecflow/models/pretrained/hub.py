"""Downloading models from the Hugging Face hub into its usual cache.

The repository's list of files is stored beside each snapshot. It tells, without the network, which
files a model needs, and so whether the download is complete.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.atomic import write_text
from xvecflow.models.pretrained import transformers

logger = logging.getLogger(__name__)

PREFIX = "hf://"

Check = Callable[[Path, str], None]

_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_ADDRESS = re.compile(
    rf"{PREFIX}(?P<repository>{_NAME}/{_NAME})"
    r"(?:@(?P<revision>refs/pr/\d+|[^/\s]+))?(?:/(?P<file>.*))?",
    re.ASCII,
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".txt")
_TIMEOUT_SECONDS = 20
_TIMEOUT_SECONDS_IF_CACHED = 3


class Snapshot(NamedTuple):
    path: Path
    """The model's folder, or its file if the address names one or it is an ONNX file."""
    commit: str


class _Address(NamedTuple):
    text: str
    repository: str
    revision: str
    file: str
    """A file or folder in the repository. Empty for its root."""


class _Selection(NamedTuple):
    model: str
    files: list[str]
    """In the order of fetching: settings before weights."""


def download(
    address: str, patterns: Sequence[str], commit: str | None = None, check: Check | None = None
) -> Snapshot:
    """Fetch `hf://owner/name[@revision][/file]`. A pinned `commit` replaces the revision.

    `check` replaces the test of a transformers config that comes before its weights are fetched.
    """
    parsed = _parse(address)
    if commit is not None:
        parsed = parsed._replace(revision=commit)
    cache = _Cache(parsed.repository)
    known = cache.commit_of(parsed.revision)
    cached = cache.complete_snapshot(parsed, patterns, known, cache.listed_files(known))
    if cached and known == parsed.revision:
        return cached
    # A snapshot that another program fetched has no file list. Its source reports missing files.
    if known and not cache.listed_files(known):
        cached = cache.complete_snapshot(parsed, patterns, known, cache.present_files(known))
    try:
        latest, names = _ask_hub(parsed, _TIMEOUT_SECONDS_IF_CACHED if cached else _TIMEOUT_SECONDS)
    except InputError:
        if cached is None:
            raise
        if not _is_offline() and known != parsed.revision:
            logger.warning("%s: the hub gave no newer version, so the cached one is used.", address)
        return cached
    selection = _select(parsed, patterns, names)
    cache.record_files(latest, names)
    _fetch(parsed, latest, selection, check or transformers.check_architecture)
    # Last, so that an interrupted update leaves the earlier version usable.
    cache.record_revision(parsed.revision, latest)
    return Snapshot(cache.snapshot(latest) / selection.model, latest)


def _parse(address: str) -> _Address:
    if match := _ADDRESS.fullmatch(address):
        repository, file = match["repository"], (match["file"] or "").rstrip("/")
        revision = unquote(match["revision"] or "main")
        well_formed = _is_relative(revision) and (not file or _is_relative(file))
        if well_formed and not re.search(r"--|\.\.|\.git$", repository):
            return _Address(address, repository, revision, file)
    raise InputError(
        f"{address}: is not the address of a model on the hub. Write {PREFIX}owner/name, "
        "then @revision and /file if they are needed."
    )


def _is_relative(name: str) -> bool:
    return all(part not in ("", ".", "..") and part.isprintable() for part in name.split("/"))


def _select(address: _Address, patterns: Sequence[str], names: Sequence[str]) -> _Selection:
    """Choose the files of a repository that make up the model, and no others."""
    paths = [PurePosixPath(name) for name in sorted(names) if not name.endswith(".py")]
    named = PurePosixPath(address.file)
    folder = named.parent if named in paths else named
    inside = [path for path in paths if path.is_relative_to(folder)]
    if address.file and not inside:
        raise InputError(
            f"{address.text}: the repository has no model file '{address.file}'."
            + (did_you_mean(address.file, map(str, paths)) or " Check its page on the hub.")
        )
    matching = [path for path in inside if any(fnmatchcase(path.name, p) for p in patterns)]
    beside = [path for path in matching if path.parent == folder]
    settings = [str(path) for path in beside if path.suffix in _SETTINGS_SUFFIXES]
    if named in paths:
        return _Selection(address.file, list(dict.fromkeys([*settings, address.file])))
    weights = [path.name for path in beside if path.suffix not in (*_SETTINGS_SUFFIXES, ".onnx")]
    if str(folder / transformers.CONFIG) in settings:
        weights = transformers.preferred_weights(weights) or weights
    if weights:
        return _Selection(address.file, settings + [str(folder / name) for name in weights])
    only = _only_onnx_file(address, [str(path) for path in matching if path.suffix == ".onnx"])
    return _Selection(only, [only])


def _only_onnx_file(address: _Address, found: Sequence[str]) -> str:
    if not found:
        raise InputError(
            f"{address.text}: holds no model that can be imported. Name a repository with a "
            "WeSpeaker, 3D-Speaker, SpeechBrain, transformers or ONNX speaker model."
        )
    if len(found) > 1:
        root = address.text.rstrip("/").removesuffix(f"/{address.file}")
        raise InputError(
            f"{address.text}: holds {len(found)} ONNX models. Name one, as in {root}/{found[0]}"
        )
    return found[0]


def _ask_hub(address: _Address, timeout: float) -> tuple[str, list[str]]:
    """Return the revision's commit, and the names of its files."""
    from huggingface_hub import HfApi

    with _readable_errors(address):
        info = HfApi().model_info(address.repository, revision=address.revision, timeout=timeout)
        if not (info.sha and _COMMIT.fullmatch(info.sha)):
            raise ValueError("the answer names no commit")
        names = [file.rfilename for file in info.siblings or []]
    return info.sha, list(filter(_is_relative, names))


def _fetch(address: _Address, commit: str, selection: _Selection, check: Check) -> None:
    from huggingface_hub import hf_hub_download

    is_transformers = transformers.preferred_weights([Path(name).name for name in selection.files])
    for name in selection.files:
        with _readable_errors(address):
            path = Path(hf_hub_download(address.repository, name, revision=commit))
        if is_transformers and path.name == transformers.CONFIG:
            check(path, address.text)


@contextmanager
def _readable_errors(address: _Address) -> Iterator[None]:
    library = logging.getLogger("huggingface_hub")
    level = library.level
    library.setLevel(logging.ERROR)
    try:
        yield
    # Releases of huggingface_hub differ in their HTTP client, whose errors come through.
    except Exception as error:
        raise InputError(f"{address.text}: {_explain(error, address)}") from error
    finally:
        library.setLevel(level)


def _explain(error: BaseException, address: _Address) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if _is_offline():
        return (
            "is not wholly in the cache, and HF_HUB_OFFLINE forbids downloads. "
            "Unset it for one run, or name a local copy of the model."
        )
    if isinstance(error, errors.GatedRepoError):
        return "is gated. Accept its terms on its page on the hub, then run: hf auth login"
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.RepositoryNotFoundError) or status == 401:
        return (
            "the hub has no such model, or it is private. "
            "Check the name, and for a private model run: hf auth login"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"has no revision '{address.revision}'. Name a branch, a tag or a commit's hash."
    if status == 403:
        return (
            "the hub refused access (HTTP 403). Check your token with `hf auth whoami` "
            "and any proxy or mirror, or name a local copy of the model."
        )
    if status:
        return f"the hub answered with HTTP {status}. Check the name, or try again later."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return (
            f"cannot be stored in the cache: {error.strerror}. "
            "Free some space, or set HF_HOME to a folder that you can write to."
        )
    cause = str(error).partition("\n")[0][:100].rstrip(".") or type(error).__name__
    return (
        f"the hub cannot be reached ({cause}), and the model is not wholly in the cache. "
        "Check the connection and HF_ENDPOINT, or name a local copy of the model."
    )


def _is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


class _Cache:
    """One repository's folder, in the layout that huggingface_hub documents."""

    def __init__(self, repository: str) -> None:
        from huggingface_hub import constants

        root = Path(constants.HF_HUB_CACHE).expanduser().resolve()
        self._folder = root / f"models--{repository.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self._folder / "snapshots" / commit

    def commit_of(self, revision: str) -> str | None:
        if _COMMIT.fullmatch(revision):
            return revision
        try:
            commit = (self._folder / "refs" / revision).read_text().strip()
        except (OSError, ValueError):
            return None
        return commit if _COMMIT.fullmatch(commit) else None

    def listed_files(self, commit: str | None) -> list[str]:
        try:
            return list(json.loads(self._list_path(commit).read_bytes()))
        except (OSError, ValueError):
            return []

    def present_files(self, commit: str) -> list[str]:
        folder = self.snapshot(commit)
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]

    def complete_snapshot(
        self, address: _Address, patterns: Sequence[str], commit: str | None, names: Sequence[str]
    ) -> Snapshot | None:
        if commit is None:
            return None
        try:
            selection = _select(address, patterns, names)
        except InputError:
            return None
        folder = self.snapshot(commit)
        whole = all((folder / name).is_file() for name in selection.files)
        return Snapshot(folder / selection.model, commit) if whole else None

    def record_files(self, commit: str, names: Sequence[str]) -> None:
        self._record(self._list_path(commit), json.dumps(names))

    def record_revision(self, revision: str, commit: str) -> None:
        if self.commit_of(revision) != commit:
            self._record(self._folder / "refs" / revision, commit)

    def _list_path(self, commit: str | None) -> Path:
        return self._folder / "xvecflow" / f"{commit}.json"

    @staticmethod
    def _record(path: Path, text: str) -> None:
        # A shared cache may be read-only, and still hold the model.
        with suppress(InputError):
            write_text(path, text)
