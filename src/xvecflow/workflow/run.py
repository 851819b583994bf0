"""One invocation of the workflow: its plan, its checks at the start, and its last messages."""

import logging
import os
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xvecflow.config.gpu import NO_GPU, gpu_count, uses_gpu
from xvecflow.config.presets import is_pinned, pin_preset
from xvecflow.config.resolve import resolve_config
from xvecflow.config.yaml_files import read_config
from xvecflow.corpus.datasets.stage import follow_moved_audio
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.models.torch_process import call_in_subprocess
from xvecflow.workflow import paths
from xvecflow.workflow.console import ShortOutput, shorten_output
from xvecflow.workflow.forgotten_config import demo_refusal
from xvecflow.workflow.jobs.fork_server import ADDRESS, start_server
from xvecflow.workflow.jobs.step import FAILURE_MARK
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.plan.models import save_networks_for_cluster_jobs
from xvecflow.workflow.plan.planner import user_inputs
from xvecflow.workflow.plan.revisions import PACKAGE
from xvecflow.workflow.resources.pace import DueJob, expected_work
from xvecflow.workflow.resources.requests import cluster_warnings
from xvecflow.workflow.stages import all_outputs
from xvecflow.workflow.summary import closing_lines, der_lines
from xvecflow.workflow.unused import record_in_use
from xvecflow.workflow.warnings import RunWarnings

logger = logging.getLogger(__name__)

_PACKAGE_LINKS = Path(".snakemake/xvecflow/package")
# Conda then takes builds for CUDA 12. Those for 13 need driver 580, and do not run on a V100.
_CONDA_CUDA = "12.9"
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
        self._root, self._files, self._in_conda = root, files, False
        self.started = time.time()
        self._warnings = RunWarnings()
        self._warnings.listen()
        self._output: ShortOutput | None = None
        self._logs: list[Path] = []
        with plain_errors():
            for file in files:
                # Snakemake's reader keeps the last of a repeated key, silently.
                read_config(Path(file))
            origin = ", ".join(Path(file).name for file in files) or "--config"
            config, self._preset = resolve_config(
                written, origin, root / "config", paths.PIN, invocation.on_cluster
            )
            self.plan = Plan(config, root / "config" / "networks", invocation)
            is_demo = "datasets" not in written and all(
                each.synthetic for each in config.datasets.values()
            )
            self._refusal = None
            if is_demo and not invocation.cluster_job:
                self._refusal = demo_refusal(config.datasets, files, root)
            # This cannot wait for `start`, which is not called when there is nothing to do.
            is_run = not (
                invocation.dry_run or invocation.cluster_job or invocation.forecast or self._refusal
            )
            if is_run:
                self.plan.imports.pins.save()
            if is_run and all(each.is_finished for each in self.plan.trainings.values()):
                record_in_use(all_outputs(self.plan), user_inputs(self.plan), self._files)
        for warning in dict.fromkeys(
            [*self.plan.warnings, *self.plan.preparation.warnings, *self.plan.caveats]
        ):
            logger.warning("%s", warning)

    def refuse_forgotten_config(self) -> None:
        """Stop if the demo would replace a user's results. --unlock and the like never get here."""
        with plain_errors():
            if self._refusal:
                raise self._refusal

    def shorten_output(self, snakemake: logging.Logger, with_progress: bool) -> None:
        """Show stages and progress in place of the description of each job."""
        with plain_errors():
            self._output = shorten_output(snakemake, with_progress)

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
        self._in_conda = in_conda
        if in_conda:
            # Conda refuses CUDA packages where it finds no driver, as on a cluster's head node.
            os.environ.setdefault("CONDA_OVERRIDE_CUDA", _CONDA_CUDA)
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
        self.refuse_forgotten_config()
        with plain_errors():
            if not locally and not self.plan.invocation.on_cluster:
                raise InputError(_NO_CLUSTER_PROFILE)
            if locally:
                self._check_gpus(due)
            if self.plan.config.check_disk and not all(Path(path).exists() for path in due):
                # Imported here because it is slow, and a run with nothing to do does not need it.
                from xvecflow.workflow.resources.forecast import check_disk_space

                check_disk_space(self.plan, due)
            pin_preset(self._preset, paths.PIN)
            if not locally:
                self.plan.audio.scanner.save_for_cluster_jobs()
                save_networks_for_cluster_jobs(self.plan.networks)
            record_in_use(all_outputs(self.plan), user_inputs(self.plan), self._files)
            for source in self.plan.audio.sources.values():
                state = source.facts.state if self.plan.config.watch_audio else None
                tables = Path(source.table), Path(source.left_out)
                follow_moved_audio(source.settings, source.facts.whereabouts, state, *tables)
        print(f"Defaults: preset '{self._preset.name}', pinned in {paths.PIN}", file=sys.stderr)

    def start_job_server(self, locally: bool) -> None:
        """Have local jobs forked, unless the user turned that off or conda gives their Python."""
        if locally and not self._in_conda and ADDRESS not in os.environ:
            os.environ[ADDRESS] = start_server(self._root / "scripts", os.environ)

    def follow(self, jobs: Sequence[DueJob], slots: int, locally: bool) -> None:
        """Watch the jobs that are due. `slots` counts the cores, or a cluster's jobs at once."""
        self._logs = [job.log for job in jobs]
        if self._output:
            work = expected_work(self.plan, jobs, slots)
            self._output.follow(jobs, work, self._warnings, locally)

    def _check_gpus(self, due: Collection[str]) -> None:
        """Stop before a preset is pinned or features are made for a GPU that torch cannot use.

        That takes seconds to learn, so other runs leave it to the jobs, which check for themselves.
        """
        models = [model.settings.train for model in self.plan.models.values()]
        if any(train.device == "cuda" for train in models) and not gpu_count():
            raise InputError(NO_GPU)
        trainings = [each.settings for each in self.plan.trainings.values() if each.finished in due]
        checked = trainings if is_pinned(self._preset, paths.PIN) else models
        ranks = [train.ranks for train in checked if uses_gpu(train.device)]
        # A conda environment has a torch of its own.
        if ranks and not self._in_conda:
            call_in_subprocess(
                "xvecflow.hardware.device:require_usable_gpus", "The GPU", count=max(ranks)
            )

    def print_results(self) -> None:
        self._stop_following()
        report = Path(paths.REPORT)
        if self._is_new(report):
            summaries = [
                Path(paths.DATA.format(dataset=name, file="summary.json"))
                for name in self.plan.datasets
            ]
            diarized = der_lines(Path(paths.DER_TABLE)) if self.plan.diarization.datasets else []
            fitted_on = self.plan.tuning.fitted_on
            lines = closing_lines(Path(paths.METRICS), summaries, report, diarized, fitted_on)
            print("", *lines, sep="\n", flush=True)
        self._repeat_warnings()

    def print_failures(self) -> None:
        """Print the errors of failed jobs again, since Snakemake's output hides them."""
        self._stop_following()
        self._repeat_warnings()
        for log in filter(self._is_new, sorted(paths.LOGS.rglob("*.log"))):
            _, failed, message = log.read_text(errors="replace").partition(FAILURE_MARK)
            if failed:
                print(f"\nError: {message.strip()}\n(from {log})", file=sys.stderr)

    def _stop_following(self) -> None:
        if self._output:
            self._output.stop()

    def _repeat_warnings(self) -> None:
        if lines := self._warnings.closing_lines(filter(self._is_new, self._logs)):
            print("", *lines, sep="\n", file=sys.stderr)

    def _is_new(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= self.started
