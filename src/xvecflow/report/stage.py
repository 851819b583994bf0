"""The job that writes the report: one page that needs no other file, network or script."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xvecflow.analysis.findings import read_findings
from xvecflow.analysis.operating_points import read_threshold_tables
from xvecflow.analysis.results import ListResults, read_results, split_conditions
from xvecflow.analysis.usage import read_usage
from xvecflow.backend.evaluation import Choice, read_choice
from xvecflow.backend.xvector_set import XvectorSet
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import ENCODER, HISTORY, ModelCard, read_card, read_features
from xvecflow.corpus.datasets.summary import DatasetSummary, read_summary
from xvecflow.corpus.selection import Selection
from xvecflow.diarization.scoring import read_outcome
from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.quantities import percentage
from xvecflow.formats.tsv import read_tsv
from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS
from xvecflow.models.encoders.description import Encoder
from xvecflow.models.encoders.spec import read_encoder
from xvecflow.report.charts.conditions import condition_chart
from xvecflow.report.charts.drawing import Chart
from xvecflow.report.charts.embeddings import embedding_chart
from xvecflow.report.charts.scores import det_charts, score_chart
from xvecflow.report.charts.spectrogram import example_utterance
from xvecflow.report.charts.training import read_history, training_charts
from xvecflow.report.templating import load_template
from xvecflow.report.timelines import timeline

MOST_REASONS = 10
EXAMPLES_PER_REASON = 3


@dataclass(frozen=True)
class DatasetSection:
    """The report's figures for one dataset."""

    summary: DatasetSummary
    folder: Path
    reasons: list[tuple[str, int]]
    """The commonest kinds of reason for skipping, with their counts."""
    examples: list[dict[str, str]]
    """Rows of skipped.tsv: a few of each kind, so that a common fault hides no rare one."""


def describe_dataset(path: Path) -> DatasetSection:
    summary = read_summary(path)
    reasons = Counter(summary.reasons).most_common(MOST_REASONS)
    by_kind: dict[str, list[dict[str, str]]] = {kind: [] for kind, _ in reasons}
    for row in read_tsv(path.with_name("skipped.tsv")):
        rows = by_kind.get(row["reason"].partition(":")[0])
        if rows is not None and len(rows) < EXAMPLES_PER_REASON:
            rows.append(row)
    examples = [row for rows in by_kind.values() for row in rows]
    return DatasetSection(summary, path.parent, reasons, examples)


@dataclass(frozen=True)
class ModelSection:
    """The report's figures and charts for one model."""

    choice: Choice
    card: ModelCard
    features: FeatureSettings
    encoder: Encoder | None
    training_seconds: float
    scores: list[tuple[ListResults, Chart]]
    training: list[Chart]
    embeddings: Chart | None


def describe_model(
    system: Path, lists: list[ListResults], xvectors: list[Path], shown: str, selection: Selection
) -> ModelSection:
    """Draw a model's charts. `xvectors` are all models' shards of the dataset called `shown`."""
    choice, history = read_choice(system), read_history(system / HISTORY)
    shards = [path for path in xvectors if path.parent.parent.name == choice.model]
    shown_set = XvectorSet(shards, selection, choice.layer) if shards else None
    return ModelSection(
        choice=choice,
        card=read_card(system),
        features=read_features(system),
        encoder=read_encoder(system) if (system / ENCODER).exists() else None,
        training_seconds=float(history["seconds"].sum()) if history else 0.0,
        scores=[
            (trials, score_chart(result.evaluation))
            for trials in lists
            for result in trials.chosen
            if result.system.model == choice.model
        ],
        training=training_charts(choice.model, history),
        embeddings=embedding_chart(shown_set, choice.model, shown) if shown_set else None,
    )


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
    analysis: Path | None = None,
    imported: Sequence[str] = (),
    conditions: Sequence[str] = (),
    sources: Sequence[str] = (),
    logs: Sequence[str] = (),
    stored: Sequence[str] = (),
) -> None:
    """Write the HTML page. The embeddings and audio drawn are of the dataset called `shown`.

    `imported` names the imported models, and `sources` says where each came from, as
    `model=source`. `conditions` are as for `split_conditions`, and `logs` and `stored` as for
    `read_usage`.
    """
    all_lists = read_results(metrics, evaluations, [read_choice(system) for system in systems])
    lists, degraded = split_conditions(all_lists, conditions)
    models = [describe_model(system, lists, xvectors, shown, selection) for system in systems]
    if lists:
        places = {each.system.model: place for place, each in enumerate(lists[0].chosen)}
        models.sort(key=lambda model: places.get(model.choice.model, len(places)))
    datasets = [describe_dataset(summary) for summary in summaries]
    shown_data = next((each for each in datasets if each.summary.name == shown), None)
    example = None
    if shown_data and models:
        example = example_utterance(shown_data.folder / "utterances.tsv", models[0].features)
    findings = read_findings(lists, analysis) if analysis else []
    page = load_template("page.html", timeline=timeline, percentage=percentage).render(
        metrics=metrics,
        caveats=caveats,
        lists=lists,
        all_lists=all_lists,
        originals={
            copy.name: each.clean.name for each in degraded for copy in each.by_condition.values()
        },
        conditions=[(each, condition_chart(each)) for each in degraded],
        fewest_speakers=FEWEST_SPEAKERS,
        det=det_charts(lists),
        compared=[each for each in findings if each.comparison],
        findings=findings,
        analysis=analysis,
        thresholds=read_threshold_tables(lists, [each.choice for each in models], trials, scores),
        usage=read_usage(logs, stored),
        models=models,
        imported=imported,
        sources=dict(each.split("=", 1) for each in sources),
        diarized=list(map(read_outcome, diarized)),
        datasets=datasets,
        shown=shown,
        shown_is_synthetic=bool(shown_data and shown_data.summary.synthetic),
        example=example,
    )
    # File names that are not UTF-8 hold surrogates, which are written as escapes.
    write_bytes(output, page.encode("utf-8", "backslashreplace"))
