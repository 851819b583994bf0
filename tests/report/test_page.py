"""The page, from small results written as the workflow writes them."""

import base64
import itertools
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile

from xvecflow.analysis.tables import write_metrics
from xvecflow.audio.source import AudioSource
from xvecflow.backend.calibration import Calibration
from xvecflow.backend.evaluation import (
    Choice,
    Evaluation,
    costs,
    error_rates,
    histogram,
    write_choice,
    write_evaluation,
)
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import ModelCard, write_description
from xvecflow.config.training import TrainSettings
from xvecflow.corpus.datasets.stage import SKIPPED_COLUMNS
from xvecflow.corpus.datasets.summary import AudioWarning, DatasetSummary, write_summary
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import COLUMNS, Utterance, to_row
from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.report.stage import write_report
from xvecflow.training.history import EpochTotals, summarise_epoch, write_history

pytestmark = pytest.mark.filterwarnings("error")


class Results:
    """A results folder, filled piece by piece."""

    def __init__(self, folder):
        self.folder, self.random = folder, np.random.default_rng(0)
        self.systems, self.evaluations, self.summaries, self.xvectors = [], [], [], []

    def model(self, name, layer="six", backend="plda", chosen_on="dev", epochs=0, **options):
        system = self.folder / "systems" / name
        train = TrainSettings(loss=options.get("loss", "softmax"), epochs=epochs)
        features = FeatureSettings(kind=options.get("kind", "mfcc"))
        write_description(system, ModelCard(speakers=("a", "b"), train=train), features)
        write_choice(system, Choice(model=name, layer=layer, backend=backend, chosen_on=chosen_on))
        rows = []
        for epoch in range(1, epochs + 1):
            seconds = {"compute": 30.0, "data_wait": 15.0, "validation": 5.0}
            tally = EpochTotals(steps=1, frames=9, loss=6 / epoch, accuracy=0.5, seconds=seconds)
            held_out = (4.5 / epoch, 0.625) if options.get("held_out", True) else (None, None)
            eer = options.get("dev_eers", {}).get(epoch)
            rows.append(summarise_epoch(epoch, tally, (3 / epoch, 0.75), held_out, 0.1, 8, eer))
        write_history(system / "history.tsv", rows)
        self.systems.append(system)

    def scores(
        self, system, trials, gap=2.0, labelled=True, unscored=0, intervals=False, **details
    ):
        labels, speakers = np.arange(400) < 100, np.arange(400) % 10
        scores = self.random.normal(size=400) + gap * labels
        scores[:unscored] = UNSCORED
        rates = error_rates(scores, labels, speakers if intervals else None, None)
        evaluation = Evaluation(
            **dict(zip(("model", "layer", "backend"), system, strict=True)),
            trials=trials,
            count=400,
            targets=100 if labelled else None,
            unscored=unscored,
            speakers=10 if intervals else None,
            rates=rates if labelled else None,
            histogram=histogram(scores, labels if labelled else None),
            costs=costs(scores, labels) if "calibration" in details else None,
            **details,
        )
        self.evaluations.append(self.folder / f"{len(self.evaluations)}.json")
        write_evaluation(self.evaluations[-1], evaluation)

    def dataset(self, name, synthetic=False, skipped=(), warnings=(), utterance="one.wav"):
        data, audio = self.folder / "data" / name, self.folder / "one.wav"
        self.folder.mkdir(exist_ok=True)
        noise = 0.1 * self.random.normal(size=16000)
        soundfile.write(audio, np.append(noise, np.zeros(16000)), 16000)
        used = [Utterance(utterance, "a", "", AudioSource(str(audio)))] if utterance else []
        write_tsv(data / "utterances.tsv", (*COLUMNS, "seconds"), [(*to_row(u), 2) for u in used])
        write_tsv(data / "skipped.tsv", SKIPPED_COLUMNS, skipped)
        kinds = [reason.partition(":")[0] for *_, reason in skipped]
        summary = DatasetSummary(
            name=name,
            synthetic=synthetic,
            utterances=1234,
            speakers=56,
            hours=7.891,
            skipped=len(skipped),
            skipped_share=len(skipped) / (1234 + len(skipped)),
            reasons={kind: kinds.count(kind) for kind in kinds},
            warnings=list(warnings),
        )
        write_summary(data / "summary.json", summary)
        self.summaries.append(data / "summary.json")

    def embeddings(self, model, speakers, layer="six", each=4):
        centres = self.random.normal(size=(len(speakers), 16)).repeat(each, axis=0)
        vectors = (centres + 0.5 * self.random.normal(size=centres.shape)).astype(np.float32)
        names, spoken = [f"u{n}" for n in range(len(vectors))], np.repeat(speakers, each).tolist()
        shard = self.folder / "xvectors" / model / "store" / "1-of-1.safetensors"
        write_xvector_shard(shard, "source", names, spoken, np.ones(len(names)), {layer: vectors})
        self.xvectors.append(shard)

    def arguments(self, shown="test", synthetic=(), caveats=()):
        metrics = self.folder / "metrics.tsv"
        write_metrics(self.evaluations, self.systems, metrics, list(synthetic))
        inputs = (metrics, self.evaluations, self.systems, self.summaries, self.xvectors)
        output = self.folder / "report.html"
        return (*inputs, output, shown, Selection(source="source"), list(caveats))

    def page(self, **options):
        write_report(*self.arguments(**options))
        return Page((self.folder / "report.html").read_bytes())


class Page(HTMLParser):
    """The elements of a page, and by section its text and the alt text of its images."""

    def __init__(self, content):
        super().__init__()
        self.content, self.elements, self.alts = content, [], {}
        self._section, self._texts = None, {}
        self.feed(content.decode("utf-8"))

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.elements.append((tag, attributes))
        if tag == "section":
            self._section = attributes["id"]
        if tag == "img":
            self.alts.setdefault(self._section, []).append(attributes["alt"])

    def handle_data(self, data):
        self._texts.setdefault(self._section, []).append(data)

    def __getitem__(self, section):
        return " ".join("".join(self._texts[section]).split())


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A model with two back ends, of which dev prefers one and test the other."""
    results = Results(tmp_path_factory.mktemp("whole"))
    results.model("tdnn", epochs=3, loss="aam", kind="pcen")
    results.scores(("tdnn", "six", "cosine"), "dev", gap=1)
    results.scores(("tdnn", "six", "plda"), "dev", gap=3, intervals=True)
    results.scores(("tdnn", "six", "cosine"), "test", gap=4, unscored=3)
    results.scores(("tdnn", "six", "plda"), "test", gap=2, unscored=3, intervals=True)
    skipped = [(f"quiet{n}", f"/a/quiet{n}.wav", "silent: no signal") for n in range(500)]
    skipped.append(("cut", "/a/cut.wav", "truncated: half is missing"))
    warning = AudioWarning(message="the rate is low", utterances=12, example="phone.wav")
    results.dataset("test", skipped=skipped, warnings=[warning])
    results.dataset("dev", synthetic=True, utterance="other.wav")
    results.embeddings("tdnn", ["ann", "bob", "cyd"])
    return results


WHOLE = {"synthetic": ["dev"], "caveats": ["Speakers overlap."]}


@pytest.fixture(scope="module")
def page(whole):
    return whole.page(**WHOLE)


def table_row(results, backend, trials):
    rows = read_tsv(results.folder / "metrics.tsv")
    row = next(row for row in rows if (row["backend"], row["trials"]) == (backend, trials))
    return {key: float(cell) for key, cell in row.items() if cell and cell[0].isdigit()}


def test_the_headline_gives_the_chosen_system_even_where_another_did_better(whole, page):
    figures = "tdnn six · plda {eer:.2f}% {eer_low:.2f} to {eer_high:.2f}"
    test, dev = (figures.format(**table_row(whole, "plda", name)) for name in ("test", "dev"))
    unscored = "3 unscored trials, counted as rejected."
    assert f"test {test} {unscored} dev synthetic voices optimistic {dev}" in page["headline"]
    assert "cosine" not in page["headline"]
    assert "did best on the list dev, so the figures there are optimistic" in page["headline"]


def test_the_page_opens_with_what_casts_doubt_on_it(page):
    assert page["headline"].startswith(
        "Warning. Speakers overlap. Synthetic voices. The audio in dev was made by a program."
    )
    assert "501 utterances skipped. Audio warnings in 1 dataset." in page["headline"]


def test_the_table_ranks_every_system_and_gives_the_counts(whole, page):
    cosine = "tdnn six cosine {eer:.2f} no interval {min_dcf:.3f} no interval 3"
    plda = (
        "tdnn ★ six plda {eer:.2f} {eer_low:.2f} to {eer_high:.2f} "
        "{min_dcf:.3f} {min_dcf_low:.3f} to {min_dcf_high:.3f} 3"
    )
    cosine = cosine.format(**table_row(whole, "cosine", "test"))
    plda = plda.format(**table_row(whole, "plda", "test"))
    assert f"Unscored {cosine} {plda} dev" in page["results"]
    counts = "400 trials (100 same-speaker, 300 different-speaker)"
    assert f"{counts} · 10 enrolled speakers · all scored" in page["results"]


def test_every_figure_is_there_and_described(page):
    assert {section: len(alts) for section, alts in page.alts.items()} == {
        "det": 2,
        "models": 6,
        "speech": 1,
    }
    assert "on the list test" in page.alts["det"][0]
    assert "lowest EER is that of tdnn · six · cosine" in page.alts["det"][0]
    assert "different speakers (300) same speaker (97)" in page["models"]
    assert "12 utterances of 3 speakers ann bob cyd" in page["models"]
    assert "one.wav (2.0 s) speech 52% dropped 48%" in page["speech"]


def test_training_is_told_by_its_last_values_and_shares_of_time(page):
    assert "3 epochs in 2.5 min" in page["models"]
    assert "train 2.00 train subset 1.00 held out 1.50" in page["models"]
    assert "train 50.0% train subset 75.0% held out 62.5%" in page["models"]
    assert "computing 60% waiting for data 30% validating 10%" in page["models"]
    assert "the train loss includes the angular margin" in page["models"]


def test_skipped_audio_is_bounded_and_a_rare_reason_still_shows(whole, page):
    assert "test 7.89 56 1,234 501 dev synthetic voices 7.89 56 1,234 0" in page["data"]
    assert "12 utterances, such as phone.wav: the rate is low." in page["data"]
    assert "501 skipped (28.9%): 500 silent, 1 truncated." in page["data"]
    assert page["data"].count("no signal") == 3
    assert "truncated: half is missing" in page["data"]
    listing = whole.folder / "data" / "test" / "skipped.tsv"
    assert f"497 more are listed with their paths in {listing}" in page["data"]


def test_the_page_refers_to_nothing_outside_itself(page):
    ids = {attributes.get("id") for _, attributes in page.elements}
    for tag, attributes in page.elements:
        assert tag != "script"
        for link in filter(None, map(attributes.get, ("src", "srcset", "href"))):
            assert link.startswith("data:") or link.removeprefix("#") in ids
        if tag == "img":
            svg = base64.b64decode(attributes["src"].partition(",")[2])
            assert ElementTree.fromstring(svg).tag.endswith("svg")
            assert not re.search(rb'href="(?!#|data:)', svg)
    assert not re.search(rb"url\(|@import", page.content)


def test_another_process_writes_the_same_bytes_without_librosa_or_torch(whole, page, tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nlines.linewidth: 9\n")
    program = (
        "import sys; from pathlib import PosixPath;"
        "from xvecflow.corpus.selection import Selection;"
        "from xvecflow.report.stage import write_report;"
        f"write_report(*{whole.arguments(**WHOLE)!r});"
        "assert not {'librosa', 'torch'} & set(sys.modules)"
    )
    (whole.folder / "report.html").unlink()
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert (whole.folder / "report.html").read_bytes() == page.content


def test_names_stay_text(results):
    odd = '_<script>$\\frac{$ "a" &amp; 話者 שם {{ 1 }} \udcff'
    layer = "<script>"
    results.model(odd, layer, odd, chosen_on=odd, epochs=1)
    results.scores((odd, layer, odd), odd)
    results.scores((odd, layer, "cosine"), odd)
    warning = AudioWarning(message=odd, utterances=1, example=odd)
    results.dataset(odd, True, [(odd, odd, odd)], [warning], utterance=odd)
    results.embeddings(odd, [odd, "plain"], layer=layer)
    page = results.page(shown=odd, caveats=[odd])
    spelt = odd.replace("\udcff", "\\udcff")
    for section in ("headline", "results", "det", "models", "speech", "data"):
        assert spelt in page[section]
    assert f"{spelt} plain" in page["models"]
    assert all(spelt in alt for alts in page.alts.values() for alt in alts)
    assert b"<script" not in page.content


def test_a_run_with_no_lists_and_no_training_says_so(results):
    results.model("bare", chosen_on=None)
    results.dataset("test", utterance=None)
    page = results.page()
    assert "There are no trial lists." in page["headline"]
    assert "first layer and first back end were taken" in page["headline"]
    assert "no training history" in page["models"]
    assert "too few different x-vectors of test" in page["models"]
    assert "test has no utterance to draw" in page["speech"]
    assert "Nothing was skipped" in page["data"]
    assert not page.alts
    assert not re.search("synthetic|optimistic", page["headline"], re.IGNORECASE)


def test_unlabelled_data_and_one_epoch_with_nothing_held_out(results):
    results.model("tdnn", chosen_on=None, epochs=1, held_out=False)
    results.scores(("tdnn", "six", "plda"), "blind", labelled=False)
    results.scores(("tdnn", "six", "plda"), "lost", labelled=False, unscored=400)
    results.embeddings("tdnn", [""])
    page = results.page()
    assert "scored but no error rates could be computed" in page["headline"]
    assert "400 trials, unlabelled · all scored" in page["results"]
    assert "det" not in page.alts
    assert "unlabelled trials (400)" in page["models"]
    assert "no trial was scored" in page.alts["models"][1]
    assert "train 6.00 train subset 3.00 Lower is better" in page["models"]
    assert "angular margin" not in page["models"]
    assert "test: 4 utterances no speaker label" in page["models"]


def test_costs_fusions_and_the_dev_eer_of_training_are_shown(results):
    results.model("tdnn", epochs=3, dev_eers={1: 7.5, 3: 8.25})
    members, fitted = ["tdnn/six/plda", "tdnn/six/cosine"], {"fitted_on": "dev", "offset": 0}
    for trials in ("dev", "test"):
        results.scores(
            ("tdnn", "six", "plda"), trials, calibration=Calibration(slopes=[1], **fitted)
        )
        weights = Calibration(slopes=[0.25, 12], **fitted)
        results.scores(("both", "all", "fusion"), trials, 4, calibration=weights, members=members)
    page = results.page()
    row = "no interval {act_dcf:.3f} {cllr:.3f} {min_cllr:.3f}"
    assert row.format(**table_row(results, "plda", "test")) in page["results"]
    assert page["results"].count("calibrated on itself, so optimistic") == 1
    assert page["results"].count("calibrated on dev") == 1
    assert "both is a weighted sum of tdnn/six/plda (\xd7 0.25), tdnn/six/cosine" in page["results"]
    assert "both fusion of 2 systems" in page["headline"]
    assert "last 8.25%, lowest 7.50%" in page["models"]


def test_a_list_that_had_only_one_system_to_choose_is_not_optimistic(results):
    results.model("tdnn")
    results.scores(("tdnn", "six", "plda"), "dev", gap=50)
    headline = results.page()["headline"]
    assert "0.00% no interval" in headline
    assert "optimistic" not in headline


def test_audio_that_has_gone_is_reported_in_place_of_the_spectrogram(results, caplog):
    results.model("tdnn")
    results.dataset("test")
    (results.folder / "one.wav").unlink()
    speech = results.page()["speech"]
    assert "the audio of one.wav can no longer be read" in speech
    assert "No such file" in speech
    assert "no spectrogram" in caplog.text


def test_many_models_are_ranked_and_compared_by_their_chosen_systems(results):
    for number in range(13):
        results.model(f"m{number}")
        for layer, backend in itertools.product(("six", "seven"), ("plda", "cosine")):
            results.scores((f"m{number}", layer, backend), "dev", gap=0.3 * number)
    page = results.page()
    eers = [float(eer) for eer in re.findall(r"m\d+ six · plda ([\d.]+)%", page["headline"])]
    assert len(eers) == 13
    assert eers == sorted(eers)
    assert len(re.findall(r"m\d+ (?:★ )?(?:six|seven)", page["results"])) == 52
    assert "12 of the 52 systems are drawn: the chosen systems with the lowest" in page["det"]
    assert [float(eer) for eer in re.findall(r": ([\d.]+)%", page["det"])] == eers[:12]
    assert re.findall(r"m\d+", page["models"]) == re.findall(r"m\d+", page["headline"])
    assert sum("open" in attributes for _, attributes in page.elements) == 1


def test_a_row_with_no_evaluation_is_refused_and_leaves_no_page(results):
    results.model("tdnn")
    results.scores(("tdnn", "six", "plda"), "dev")
    metrics, _, *others = results.arguments()
    with pytest.raises(InputError, match=r"metrics\.tsv.*tdnn/six/plda on 'dev'"):
        write_report(metrics, [], *others)
    assert not (results.folder / "report.html").exists()
