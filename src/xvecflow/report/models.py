"""What the page says about each model."""

from dataclasses import dataclass
from pathlib import Path

from xvecflow.analysis.results import ListResults
from xvecflow.backend.choice import Choice, read_choice
from xvecflow.backend.xvector_set import XvectorSet
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import HISTORY, ModelCard, read_card, read_features
from xvecflow.corpus.selection import Selection
from xvecflow.report.charts.drawing import Chart
from xvecflow.report.charts.embeddings import embedding_chart
from xvecflow.report.charts.scores import score_chart
from xvecflow.report.charts.training import read_history, training_charts


@dataclass(frozen=True)
class ModelSection:
    choice: Choice
    card: ModelCard
    features: FeatureSettings
    training_seconds: float
    scores: list[tuple[ListResults, Chart]]
    training: list[Chart]
    embeddings: Chart | None


def describe_model(
    system: Path, lists: list[ListResults], xvectors: list[Path], shown: str, selection: Selection
) -> ModelSection:
    """`xvectors` are every model's shards of the dataset called `shown`."""
    choice, history = read_choice(system), read_history(system / HISTORY)
    shards = [path for path in xvectors if path.parent.parent.name == choice.model]
    shown_set = XvectorSet(shards, selection, choice.layer) if shards else None
    return ModelSection(
        choice=choice,
        card=read_card(system),
        features=read_features(system),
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
