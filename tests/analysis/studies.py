"""Small results, written as the workflow writes them, for the analysis to read."""

import numpy as np
from report.test_page import Results

from xvecflow.analysis.files import AnalysedLists, DatasetFiles, ListFiles
from xvecflow.analysis.stage import analyse_errors
from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.evaluation import write_evaluation
from xvecflow.backend.evaluation_stage import measure
from xvecflow.backend.steps import NormalizeLength
from xvecflow.corpus.datasets.stage import SKIPPED_COLUMNS
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.corpus.utterances import COLUMNS
from xvecflow.formats.scores import write_scores
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.formats.xvectors import write_xvector_shard


def all_trials(speakers, each=4, prefix="s"):
    people = [f"{prefix}{n // each}" for n in range(speakers * each)]
    names = [f"{who}/{n % each}" for n, who in enumerate(people)]
    enroll, test = np.triu_indices(len(names), 1)
    sides = (Side(names, [[name] for name in names], people, rows) for rows in (enroll, test))
    return ResolvedTrials(*sides, enroll // each == test // each)


class Study:
    """One list called `test` within one dataset. Change the attributes before `analyse`."""

    def __init__(self, folder, resolved):
        self.folder, self.resolved, self.results = folder, resolved, Results(folder)
        self.names, self.speakers = resolved.test.names, resolved.test.speakers
        random = np.random.default_rng(0)
        self.seconds = random.uniform(2, 10, len(self.names)).round(3)
        self.sessions = [str(int(name[-1]) // 2) for name in self.names]
        voices = {speaker: random.normal(size=8) for speaker in self.speakers}
        centres = np.array([voices[each] for each in self.speakers])
        self.vectors = (centres + 0.8 * random.normal(size=centres.shape)).astype(np.float32)
        self.skipped, self.with_columns, self.diarized = [], (), False

    def analyse(self, scores, metadata=None, others=()):
        """`scores` holds each model's, and `others` those of more back ends of the first model."""
        folder, resolved, systems = self.folder, self.resolved, {}
        resolved.save(folder / "test.safetensors")
        rows = [
            (name, speaker, session, f"/audio/{name}", "", "", "", "", seconds)
            for name, speaker, session, seconds in zip(
                self.names, self.speakers, self.sessions, self.seconds, strict=True
            )
            if name not in self.skipped
        ]
        write_tsv(folder / "utterances.tsv", (*COLUMNS, "seconds"), rows)
        skips = [(name, f"/audio/{name}", "silent") for name in self.skipped]
        write_tsv(folder / "skipped.tsv", SKIPPED_COLUMNS, skips)
        for model, values in scores.items():
            self.results.model(model)
            systems[model, "plda"] = values
            shard = folder / "xvectors" / model / "store" / "1-of-1.safetensors"
            layers = {"six": self.vectors}
            write_xvector_shard(shard, "source", self.names, self.speakers, self.seconds, layers)
        systems |= {(next(iter(scores)), name): values for name, values in dict(others).items()}
        for (model, backend), values in systems.items():
            self._write_system(model, backend, values)
        if metadata:
            (folder / "people.csv").write_text(metadata)
        data = DatasetFiles(
            table=str(folder / "utterances.tsv"), sources=["source"], with_columns=self.with_columns
        )
        files = {"resolved": str(folder / "test.safetensors"), "enroll": data, "test": data}
        analyse_errors(
            *self.results.arguments()[:2],
            list(folder.glob("scores/*/*/*/test.txt")),
            list(folder.glob("backends/*/*/*")),
            list(folder.glob("xvectors/*/*/*")),
            folder / "analysis",
            AnalysedLists(by_name={"test": ListFiles(**files, diarized=self.diarized)}),
            [folder / "people.csv"] if metadata else [],
        )
        return self

    def _write_system(self, model, backend, values):
        resolved = self.resolved
        sides = resolved.enroll.name_per_trial(), resolved.test.name_per_trial()
        write_scores(self.folder / f"scores/{model}/six/{backend}/test.txt", *sides, values)
        cosine = Backend(8, (NormalizeLength(),), Cosine())
        cosine.save(self.folder / f"backends/{model}/six/{backend}.safetensors")
        self.results.evaluations.append(self.folder / f"{model}-{backend}.json")
        evaluation = measure((model, "six", backend), "test", resolved, values, None)
        write_evaluation(self.results.evaluations[-1], evaluation)

    def table(self, name, **wanted):
        rows = read_tsv(self.folder / "analysis" / f"{name}.tsv")
        return [row for row in rows if wanted.items() <= row.items()]
