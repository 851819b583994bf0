"""The job that writes the report: one page that needs no other file, network or script."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from xvecflow.analysis.findings import read_findings
from xvecflow.analysis.results import read_results
from xvecflow.analysis.usage import read_usage
from xvecflow.backend.choice import read_choice
from xvecflow.corpus.selection import Selection
from xvecflow.diarization.outcome import read_outcome
from xvecflow.formats.atomic import write_bytes
from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS
from xvecflow.report.charts.det import det_charts
from xvecflow.report.charts.spectrogram import example_utterance
from xvecflow.report.datasets import describe_dataset
from xvecflow.report.models import describe_model
from xvecflow.report.timelines import timeline
from xvecflow.report.wording import counted, duration, in_units


def write_report(
    metrics: Path,
    evaluations: list[Path],
    systems: list[Path],
    summaries: list[Path],
    xvectors: list[Path],
    output: Path,
    shown: str,
    selection: Selection,
    caveats: list[str],
    diarized: Sequence[Path] = (),
    trials: Sequence[Path] = (),
    scores: Sequence[Path] = (),
    imported: Sequence[str] = (),
    logs: Sequence[str] = (),
    stored: Sequence[str] = (),
) -> None:
    """Write the HTML page. The embeddings and audio drawn are of the dataset called `shown`.

    `imported` names models. `logs` and `stored` are as for `read_usage`.
    """
    lists = read_results(metrics, evaluations, [read_choice(system) for system in systems])
    models = [describe_model(system, lists, xvectors, shown, selection) for system in systems]
    if lists:
        places = {each.system.model: place for place, each in enumerate(lists[0].chosen)}
        models.sort(key=lambda model: places.get(model.choice.model, len(places)))
    datasets = [describe_dataset(summary) for summary in summaries]
    shown_data = next((each for each in datasets if each.summary.name == shown), None)
    example = None
    if shown_data and models:
        example = example_utterance(shown_data.folder / "utterances.tsv", models[0].features)
    findings = read_findings(lists, trials, scores)
    page = _template().render(
        metrics=metrics,
        caveats=caveats,
        lists=lists,
        fewest_speakers=FEWEST_SPEAKERS,
        det=det_charts(lists),
        compared=[each for each in findings if each.comparison],
        erring=[each for each in findings if each.mistakes],
        usage=read_usage(logs, stored),
        models=models,
        imported=imported,
        diarized=list(map(read_outcome, diarized)),
        datasets=datasets,
        shown=shown,
        shown_is_synthetic=bool(shown_data and shown_data.summary.synthetic),
        example=example,
    )
    # File names that are not UTF-8 hold surrogates, which a page can only spell out.
    write_bytes(output, page.encode("utf-8", "backslashreplace"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xvecflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        counted=counted,
        timeline=timeline,
        duration=duration,
        in_units=in_units,
        thousands="{:,}".format,
    )
    return environment.get_template("page.html")
