"""One invocation of the workflow: its plan, its checks at the start, and its last messages."""

import logging
import os
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xvecflow.config.gpu import NO_GPU, gpu_count
from xvecflow.config.presets import pin_preset
from xvecflow.config.resolve import resolve_config
from xvecflow.config.yaml_files import read_config
from xvecflow.corpus.datasets.stage import follow_moved_audio
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import FAILURE_MARK
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.plan.models import save_networks_for_cluster_jobs
from xvecflow.workflow.plan.planner import user_inputs
from xvecflow.workflow.plan.revisions import PACKAGE
from xvecflow.workflow.resources.requests import cluster_warnings
from xvecflow.workflow.stages import all_outputs
from xvecflow.workflow.summary import closing_lines, der_lines
from xvecflow.workflow.unused import record_in_use

logger = logging.getLogger(__name__)

_PACKAGE_LINKS = Path(".snakemake/xvecflow/package")
_NO_CLUSTER_PROFILE = (
    "Jobs would be submitted without their partitions, GPUs, memory and time. Use --profile "
    "profiles/slurm. If you give --default-resources, which replaces the profile's, add "
    "on_cluster=1 to it."
)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the process on a user's error, before Snakemake can add a traceback to it."""
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


class Run:
    def __init__(
        self, written: Mapping[str, Any], files: Sequence[Path], root: Path, invocation: Invocation
    ) -> None:
        """`written` is the config that Snakemake read from `files`. `root` holds the Snakefile."""
        self._root = root
        self.started = time.time()
        _show_warnings()
        with plain_errors():
            for file in files:
                # Snakemake's reader keeps the last of a repeated key, silently.
                read_config(Path(file))
            origin = ", ".join(Path(file).name for file in files) or "--config"
            config, self._preset = resolve_config(
                written, origin, root / "config", paths.PIN, invocation.on_cluster
            )
            self.plan = Plan(config, root / "config" / "networks", invocation)
            # This cannot wait for `start`, which is not called when there is nothing to do.
            is_run = not (invocation.dry_run or invocation.cluster_job or invocation.forecast)
            if is_run:
                self.plan.imports.pins.save()
            if is_run and all(each.is_finished for each in self.plan.trainings.values()):
                record_in_use(all_outputs(self.plan), user_inputs(self.plan))
        for warning in dict.fromkeys(
            [*self.plan.warnings, *self.plan.preparation.warnings, *self.plan.caveats]
        ):
            logger.warning("%s", warning)

    def prepare_jobs(self, in_conda: bool) -> None:
        """Tell jobs where the scripts and Python are, through environment variables.

        Snakemake would rerun every job if such a path stood in its command and then changed.
        """
        for warning in cluster_warnings(self.plan.config, self.plan.invocation, in_conda):
            logger.warning("%s", warning)
        if not paths.RECORDS_MARK.exists():
            write_text(paths.RECORDS_MARK, "")
        os.environ["XVECFLOW_STEP"] = str(self._root / "scripts" / "step.sh")
        os.environ["XVECFLOW_PYTHON"] = "python" if in_conda else sys.executable
        if in_conda:
            # The environments hold only dependencies. A link exposes this package to them
            # without its neighbours in site-packages.
            link = _PACKAGE_LINKS / "xvecflow"
            if link.resolve() != PACKAGE.resolve():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(PACKAGE)
            os.environ["XVECFLOW_PACKAGE"] = str(_PACKAGE_LINKS.absolute())

    def start(self, locally: bool, due: Collection[str]) -> None:
        """Make the last checks, and record what the run uses. `due` holds the outputs to make."""
        with plain_errors():
            if not locally and not self.plan.invocation.on_cluster:
                raise InputError(_NO_CLUSTER_PROFILE)
            devices = {model.settings.train.device for model in self.plan.models.values()}
            if locally and "cuda" in devices and not gpu_count():
                raise InputError(NO_GPU)
            if self.plan.config.check_disk and not all(Path(path).exists() for path in due):
                # Imported here because it is slow, and a run with nothing to do does not need it.
                from xvecflow.workflow.resources.forecast import check_disk_space

                check_disk_space(self.plan, due)
            pin_preset(self._preset, paths.PIN)
            if not locally:
                self.plan.audio.scanner.save_for_cluster_jobs()
                save_networks_for_cluster_jobs(self.plan.networks)
            record_in_use(all_outputs(self.plan), user_inputs(self.plan))
            for source in self.plan.audio.sources.values():
                state = source.facts.state if self.plan.config.watch_audio else None
                tables = Path(source.table), Path(source.left_out)
                follow_moved_audio(source.settings, source.facts.whereabouts, state, *tables)
        print(f"Defaults: preset '{self._preset.name}', pinned in {paths.PIN}", file=sys.stderr)

    def print_results(self) -> None:
        report = Path(paths.REPORT)
        if self._is_new(report):
            summaries = [
                Path(paths.DATA.format(dataset=name, file="summary.json"))
                for name in self.plan.datasets
            ]
            diarized = der_lines(Path(paths.DER_TABLE)) if self.plan.diarization.datasets else []
            lines = closing_lines(Path(paths.METRICS), summaries, report, diarized)
            print("", *lines, sep="\n", flush=True)

    def print_failures(self) -> None:
        """Print the errors of failed jobs again, since Snakemake's output hides them."""
        for log in filter(self._is_new, sorted(paths.LOGS.rglob("*.log"))):
            _, failed, message = log.read_text(errors="replace").partition(FAILURE_MARK)
            if failed:
                print(f"\nError: {message.strip()}\n(from {log})", file=sys.stderr)

    def _is_new(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= self.started


def _show_warnings() -> None:
    library = logging.getLogger("xvecflow")
    if not library.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("WARNING: %(message)s"))
        library.addHandler(handler)
        library.propagate = False
