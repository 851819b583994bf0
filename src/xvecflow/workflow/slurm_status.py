"""Following jobs on a Slurm cluster that keeps no accounts.

The executor plugin asks `sacct` wherever that program is installed. Without accounting it always
fails, and the plugin would wait for ever for jobs that have ended.
"""

import logging
import re
import subprocess
from typing import Any

logger = logging.getLogger(__name__)

# The plugin's longest pause between two queries.
_LONGEST_POLL_SECONDS = 180
# It goes back to sacct unless an ended job is listed for this many of its shortest pauses.
_POLLS_PER_JOB_AGE = 3


def use_squeue_without_accounting(executor_settings: Any) -> None:
    """Change the Slurm plugin's settings if need be. Those of other executors are left alone."""
    if getattr(executor_settings, "status_command", None) not in ("sacct", "squeue"):
        return
    slurm = _slurm_config()
    if slurm.get("AccountingStorageType") not in ("(null)", "accounting_storage/none"):
        return
    executor_settings.status_command = "squeue"
    age = int(slurm.get("MinJobAge", "0"))
    executor_settings.init_seconds_before_status_checks = min(
        executor_settings.init_seconds_before_status_checks, max(1, age // _POLLS_PER_JOB_AGE)
    )
    if 0 < age <= _LONGEST_POLL_SECONDS:
        logger.warning(
            "This cluster keeps no accounts, and forgets a job %d s after its end, so the run may "
            "miss that and wait for ever. Ask for a MinJobAge of 300, which is Slurm's default.",
            age,
        )


def _slurm_config() -> dict[str, str]:
    """Return the first word of each of the cluster's settings, or nothing if it does not answer."""
    try:
        shown = subprocess.check_output(
            ["scontrol", "show", "config"], errors="replace", stderr=subprocess.DEVNULL, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    return dict(re.findall(r"^(\w+) *= (\S+)", shown, re.MULTILINE))
