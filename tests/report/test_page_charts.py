"""What the charts draw, read back from their axes."""

from statistics import NormalDist

import numpy as np
import pytest
import soundfile

from xvecflow.analysis.results import Estimate, ListResults, Result
from xvecflow.analysis.system_name import SystemName
from xvecflow.audio.source import AudioSource
from xvecflow.backend.evaluation import Evaluation, error_rates, histogram
from xvecflow.backend.xvector_set import XvectorSet
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import COLUMNS, Utterance, to_row
from xvecflow.formats.tsv import write_tsv
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.report.charts import embeddings, spectrogram
from xvecflow.report.charts import scores as det

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each chart, in place of its image."""
    axes = []
    for module in (det, embeddings, spectrogram):
        monkeypatch.setattr(module, "data_url", axes.append)
    return axes


def normal_scores(gap, name="test", backend="plda", spread=1.0):
    quantiles = np.array([NormalDist().inv_cdf((n + 0.5) / 2000) for n in range(2000)])
    scores, labels = np.append(gap + spread * quantiles, quantiles), np.arange(4000) < 2000
    system, rates = SystemName("tdnn", "six", backend), error_rates(scores, labels, None, None)
    counts = {"count": 4000, "targets": 2000, "unscored": 0, "speakers": None}
    evaluation = Evaluation(
        **system._asdict(), **counts, trials=name, rates=rates, histogram=histogram(scores, labels)
    )
    return Result(system, backend == "plda", Estimate(100 * rates.eer, None), None, evaluation)


def test_normal_scores_give_a_straight_det_curve(drawn):
    det.det_charts([ListResults("test", False, False, [normal_scores(3, spread=2)])])
    _, curve, mark = drawn[0].lines
    x, y = curve.get_xydata()[(abs(curve.get_xydata()) < 2).all(axis=1)].T
    assert len(x) > 50
    np.testing.assert_allclose(y, -(x + 3) / 2, atol=0.02)
    np.testing.assert_allclose(mark.get_xydata(), [[-1, -1]], atol=0.01)
    for tick in drawn[0].get_xticklabels():
        share = NormalDist().cdf(tick.get_position()[0])
        assert float(tick.get_text()) == pytest.approx(100 * share)


@pytest.mark.parametrize("gap", [-50, 0, 50])
def test_the_eer_is_marked_within_the_axes_however_good_or_bad(drawn, gap):
    det.det_charts([ListResults("test", False, False, [normal_scores(gap)])])
    low, high = drawn[0].get_xlim()
    assert low <= drawn[0].lines[-1].get_xydata()[0, 0] <= high


def test_a_system_keeps_its_pen_from_list_to_list(drawn):
    lists = [
        ListResults(
            name, False, False, [normal_scores(3, name, best), normal_scores(2, name, rest)]
        )
        for name, best, rest in (("dev", "plda", "cosine"), ("test", "cosine", "plda"))
    ]
    dev, test = ([pen for _, pen in chart.key] for _, chart in det.det_charts(lists).charts)
    assert dev == test[::-1]
    assert dev[0].colour != dev[1].colour


def xvector_set(folder, speakers, vectors, shards=1):
    paths = [folder / f"{shard}-of-{shards}.safetensors" for shard in range(shards)]
    names = [f"u{number}" for number in range(len(speakers))]
    for shard, path in enumerate(paths):
        rows = slice(shard, None, shards)
        layers = {"six": vectors[rows].astype(np.float32)}
        write_xvector_shard(
            path, "s", names[rows], speakers[rows], np.ones(len(names))[rows], layers
        )
    return XvectorSet(paths, Selection(source="s"), "six")


def test_the_sample_is_bounded_and_the_same_however_it_is_sharded(tmp_path):
    speakers = [f"talker{n % 30}" for n in range(900)] + [f"once{n}" for n in range(300)]
    vectors = np.arange(1200)[:, None]
    one, three = (
        embeddings.draw_sample(xvector_set(tmp_path, speakers, vectors, n)) for n in (1, 3)
    )
    assert one.utterances == three.utterances
    assert len(one.utterances) == embeddings.MOST_POINTS
    assert len(set(one.speakers)) == embeddings.MOST_SPEAKERS
    assert all(speaker.startswith("talker") for speaker in one.speakers)
    assert three.utterances == [f"u{row:.0f}" for (row,) in three.vectors]
    assert three.speakers == [speakers[int(row)] for (row,) in three.vectors]


def test_the_map_gathers_each_speaker_under_a_mark_of_its_own(tmp_path, drawn):
    random, who = np.random.default_rng(0), np.arange(70) % 14
    vectors = 100 + random.normal(size=(14, 32))[who] + 0.2 * random.normal(size=(70, 32))
    xvectors = xvector_set(tmp_path, [f"s{n}" for n in who], vectors)
    chart = embeddings.embedding_chart(xvectors, "tdnn", "test")
    assert len({pen for _, pen in chart.key}) == 14
    points = np.concatenate([line.get_xydata() for line in drawn[0].lines])
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (nearest // 5 == np.arange(70) // 5).all()


def test_identical_xvectors_have_no_map(tmp_path):
    xvectors = xvector_set(tmp_path, list("aaabbb"), np.ones((6, 8)))
    assert embeddings.embedding_chart(xvectors, "tdnn", "test") is None


@pytest.mark.parametrize("snip_edges", [False, True])
def test_the_spectrogram_puts_a_tone_at_its_time_and_pitch(tmp_path, drawn, snip_edges):
    time = np.arange(20 * 16000) / 16000
    sounding = ((time > 2) & (time < 5)) | (time > 13)
    soundfile.write(tmp_path / "tone.wav", 0.3 * np.sin(2 * np.pi * 1000 * time) * sounding, 16000)
    tone = Utterance("tone", "", "", AudioSource(str(tmp_path / "tone.wav")))
    piped = Utterance("piped", "", "", AudioSource("false", is_command=True))
    rows = [(*to_row(piped), 8), (*to_row(tone), 20)]
    write_tsv(tmp_path / "utterances.tsv", (*COLUMNS, "seconds"), rows)
    settings = FeatureSettings(sample_rate=8000, num_mel_bins=23, snip_edges=snip_edges)
    chart = spectrogram.example_utterance(tmp_path / "utterances.tsv", settings).chart
    assert chart.title.startswith("tone (the first 15 s of 20.0")
    assert chart.key[0][0] in ("speech 50%", "speech 51%")
    (image,) = drawn[0].images
    assert list(image.get_extent()) == [0, 15, 0, 4]
    levels = image.get_array()
    assert 4 * levels.max(axis=1).argmax() / (len(levels) - 1) == pytest.approx(1)
    loud = np.linspace(0, 15, levels.shape[1])[levels.max(axis=0) > -10]
    assert (loud[0], loud[loud < 10][-1]) == pytest.approx((2, 5), abs=0.03)
    bars = [path.get_extents().intervalx for path in drawn[0].collections[-1].get_paths()]
    np.testing.assert_allclose(bars, [(2, 5), (13, 15)], atol=0.05)
