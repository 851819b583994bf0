"""Runs a library function as a rule's command, with a flag for each of its parameters."""

import argparse
import atexit
import gc
import inspect
import json
import logging
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from xvecflow.analysis.usage import Timing, timing_file, write_timing
from xvecflow.config.base import Settings
from xvecflow.config.validation import nested_model
from xvecflow.errors import InputError
from xvecflow.hardware.heap import keep_freed_memory
from xvecflow.logs import start_logging

logger = logging.getLogger("xvecflow")

FAILURE_MARK = " ERROR "
_INTERRUPTED = 130
# The highest value to which glibc raises its mmap threshold by itself.
_LARGEST_KEPT_ARRAY = 32 << 20


def flags(**values: object) -> list[str]:
    """Return the command-line arguments that pass these values to a job.

    Defaults and None are left out, so that a new setting changes no existing job.
    """
    arguments = []
    for name, value in values.items():
        if isinstance(value, Settings):
            arguments.append(f"{_flag(name)}={json.dumps(value.changed(), sort_keys=True)}")
        elif isinstance(value, list):
            arguments += [_flag(name), *map(str, value)]
        elif value is not None:
            arguments.append(f"{_flag(name)}={value}")
    return arguments


def run(job: Callable[..., None], description: str | None = None, /, **helps: str) -> None:
    """Call `job` with the command line's arguments, and exit with a short message if it fails.

    Each parameter of `job` becomes a flag, whose type and default come from the signature.
    `description` and `helps`, which has a line for each parameter, are what --help prints.
    """
    _tune_memory()
    arguments = vars(_parser(job, description, helps).parse_args())
    log = arguments.pop("log")
    start_logging(log)
    _record_timing(log, None)
    started = time.monotonic()
    try:
        job(**arguments)
    except InputError as error:
        logger.error("%s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        logger.warning("Interrupted. Repeat the command to go on from here.")
        sys.exit(_INTERRUPTED)
    except OSError as error:
        logger.error("%s. Fix that, and repeat the command.", error)
        sys.exit(1)
    except Exception as error:
        if not _is_out_of_memory(error):
            logger.exception("This is a fault in xvecflow; please report it.")
        else:
            logger.error(
                "Out of memory. Run fewer jobs at once or, in training, lower train.batch_size "
                "or egs.max_frames."
            )
        sys.exit(1)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    timing = Timing(time.monotonic() - started, peak_gb)
    logger.info("done in %.1f s, with at most %.2f GB", *timing)
    _record_timing(log, timing)


def _record_timing(log: Path | None, timing: Timing | None) -> None:
    """Write a job's timing beside its log or, given None, delete that of an earlier attempt."""
    # A log by another name may be a device, such as /dev/stderr.
    if log is None or log.suffix != ".log":
        return
    try:
        if timing:
            write_timing(log, timing)
        else:
            timing_file(log).unlink(missing_ok=True)
    except (InputError, OSError) as error:
        logger.warning("The report will lack this job's time and memory: %s", error)


def _tune_memory() -> None:
    # Keep the garbage collector from searching torch's modules, which takes half a second.
    gc.freeze()
    atexit.register(gc.freeze)
    keep_freed_memory(_LARGEST_KEPT_ARRAY, max_total=2 * _LARGEST_KEPT_ARRAY)


def _is_out_of_memory(error: Exception) -> bool:
    # torch raises a RuntimeError, on the CPU and on a GPU.
    words = ("can't allocate memory", "out of memory")
    from_torch = isinstance(error, RuntimeError) and any(each in str(error) for each in words)
    return from_torch or isinstance(error, MemoryError)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parser(
    job: Callable[..., None], description: str | None, helps: Mapping[str, str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    hints = get_type_hints(job)
    for name, parameter in inspect.signature(job).parameters.items():
        required = parameter.default is parameter.empty
        is_list = get_origin(hints[name]) in (list, Sequence)
        hint = hints[name].__args__[0] if is_list else hints[name]
        group = nested_model(hint)
        parser.add_argument(
            _flag(name),
            type=_converter(hint, group),
            nargs="*" if is_list else None,
            required=required,
            default=None if required else parameter.default,
            metavar="JSON" if group else "PATH" if Path in (hint, *get_args(hint)) else None,
            help=helps.get(name, "") + _help_details(hint, group, parameter.default),
        )
    parser.add_argument("--log", type=Path, metavar="PATH", help="the log file to write")
    return parser


def _help_details(hint: Any, group: type[BaseModel] | None, default: object) -> str:
    details = []
    if group:
        details.append(f"keys: {', '.join(group.model_fields)}")
    elif get_origin(hint) is Literal:
        details.append(f"one of: {', '.join(get_args(hint))}")
    if isinstance(default, str | int | float):
        details.append(f"default: {default}")
    return f" ({'; '.join(details)})" if details else ""


def _converter(hint: Any, group: type[BaseModel] | None) -> Callable[[str], Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(hint)

    def convert(text: str) -> Any:
        try:
            return adapter.validate_python(json.loads(text) if group else text)
        except (ValidationError, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert
