"""The page on which turns are played, and the audio in it."""

import base64
import io
import re
from html.parser import HTMLParser

import av
import numpy as np
import pytest
import soundfile

from xvecflow.audio.source import AudioSource
from xvecflow.errors import InputError
from xvecflow.formats.rttm import Turn
from xvecflow.report import player
from xvecflow.report.mp3 import BITS_PER_SECOND, RATE
from xvecflow.report.player import Played, write_player


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.source = [], "", path.read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def mp3(self):
        pieces = re.findall(r'<script type="audio/mpeg">(.*?)</script>', self.source)
        return b"".join(map(base64.b64decode, pieces))

    def samples(self):
        """In the recording's own time, as the page's script reckons it."""
        with av.open(io.BytesIO(self.mp3()), format="mp3") as file:
            decoded = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        return decoded[round(float(self.all("body")[0]["data-lead-in"]) * RATE) :]


def audio(folder, samples, rate=RATE, **options):
    soundfile.write(folder / "audio.wav", samples, rate, subtype="FLOAT")
    return AudioSource(str(folder / "audio.wav"), **options)


def page_of(folder, *recordings):
    write_player(folder / "page.html", recordings)
    return Page(folder / "page.html")


@pytest.mark.parametrize(("channel", "clicks"), [(0, [1]), (1, [19]), (None, [1, 19])])
def test_the_chosen_channel_is_heard_at_its_own_times(tmp_path, monkeypatch, channel, clicks):
    monkeypatch.setattr(player, "_PIECE_BYTES", 1000)
    samples = np.zeros((20 * 44_100, 2))
    samples[44_100 : 44_100 + 3, 0] = samples[19 * 44_100 : 19 * 44_100 + 3, 1] = 0.9
    page = page_of(tmp_path, Played("call", audio(tmp_path, samples, 44_100, channel=channel), []))
    loudness = np.abs(page.samples())
    loud = np.flatnonzero(loudness > loudness.max() / 2) / RATE
    assert np.unique(loud.round(3)).tolist() == clicks
    # Browsers seek by bytes, which is exact only if every frame has the same size.
    mp3, frame_bytes = page.mp3(), 576 * BITS_PER_SECOND // 8 // RATE
    assert set(mp3[::frame_bytes]) == {0xFF}
    assert len(mp3) == pytest.approx(20 * BITS_PER_SECOND / 8, rel=0.01)


def test_each_turn_is_in_its_speakers_row_and_in_the_list(tmp_path):
    turns = [Turn(5, 10, "bob"), Turn(0, 4, "ann"), Turn(2, 6, "ann"), Turn(3, 3, "nobody")]
    page = page_of(tmp_path, Played("talk", audio(tmp_path, np.zeros(20 * RATE)), turns))
    buttons = [each for each in page.all("button") if "data-start" in each]
    spans = [(float(each["data-start"]), float(each["data-end"])) for each in buttons]
    assert spans == 2 * [(0, 4), (2, 6), (5, 10)]
    assert buttons[1]["style"] == "left:10.00000%;width:20.00000%"
    assert [each["tabindex"] for each in buttons] == ["0", "-1", "0", "0", "-1", "-1"]
    assert re.findall(r"(ann|bob)([\d.]+)\ss · (\d+)%", page.text) == [
        ("ann", "6.0", "30"),
        ("bob", "5.0", "25"),
    ]


def test_names_are_text_and_nothing_is_fetched(tmp_path):
    name, source = '"><img src=x></script>{{ 1 }}&amp;', audio(tmp_path, np.zeros(RATE))
    page = page_of(tmp_path, Played(name, source, [Turn(0, 1, name)]), Played("\udcff", source, []))
    assert not page.all("img")
    assert name in page.text
    assert page.all("audio")[0]["aria-label"] == name
    links = [each[key] for _, each in page.tags for key in ("src", "href") if key in each]
    assert links == ["data:,", "#recording-1", "#recording-2"]


@pytest.mark.parametrize("samples", [[0.5], [np.nan, np.inf, -1e30] * 2000])
def test_one_sample_or_broken_ones_still_give_a_page(tmp_path, samples):
    page = page_of(tmp_path, Played("odd", audio(tmp_path, np.array(samples)), []))
    assert "No speech was found" in page.text


def test_too_much_audio_is_refused_before_it_is_encoded(tmp_path, monkeypatch):
    monkeypatch.setattr(player, "MAX_HOURS", 3 / 3600)
    monkeypatch.setattr(player, "encode_mp3", None)
    talk = Played("talk", audio(tmp_path, np.zeros(2 * RATE)), [])
    with pytest.raises(InputError, match=r"page\.html: would hold more than .* fewer recordings"):
        page_of(tmp_path, talk, talk)


def test_a_failure_midway_leaves_the_old_page(tmp_path, monkeypatch):
    monkeypatch.setattr(player, "MAX_HOURS", 3 / 3600)
    file = audio(tmp_path, np.zeros(2 * RATE)).location
    (tmp_path / "page.html").write_text("old")
    of_unknown_length = Played("piped", AudioSource(f"cat '{file}'", is_command=True), [])
    with pytest.raises(InputError, match="would hold more than"):
        page_of(tmp_path, of_unknown_length, of_unknown_length)
    with pytest.raises(InputError, match=r"audio\.wav: no such channel"):
        page_of(tmp_path, Played("side", AudioSource(file, channel=1), []))
    assert {path.name for path in tmp_path.iterdir()} == {"audio.wav", "page.html"}
    assert (tmp_path / "page.html").read_text() == "old"
