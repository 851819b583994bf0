import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored import store, utterances_of

from xvecflow.errors import InputError
from xvecflow.features.store import Entry, Shard, expand, quantise, write_shard


@given(st.integers(1, 50), st.integers(1, 9), st.floats(0, 1e4), st.integers(0, 999))
def test_a_byte_is_within_half_a_step(frames, dim, spread, seed):
    values = (spread * np.random.default_rng(seed).normal(size=(frames, dim))).astype(np.float32)
    half_step = np.ptp(values, axis=0) / 255 / 2
    error = np.abs(expand(*quantise(values)) - values)
    assert (error <= half_step * 1.001 + 1e-30).all()


@pytest.mark.parametrize("dim", [1, 23, 30])
@pytest.mark.parametrize(("encoding", "tolerance"), [("byte", 0.02), ("float32", 0)])
def test_utterances_come_back(tmp_path, encoding, tolerance, dim):
    utterances = utterances_of({"0120": [1, 40], "Zoë \udce9": [7]}, dim)
    shard = Shard(*store(tmp_path, utterances, encoding=encoding))
    assert shard.utterances == ["0120/0", "0120/1", "Zoë \udce9/0"]
    assert shard.speakers == ["0120", "0120", "Zoë \udce9"]
    for entry, (_, values) in enumerate(utterances):
        np.testing.assert_allclose(shard.values(entry), values, rtol=0, atol=tolerance)


def test_training_features_take_a_byte_a_value(tmp_path):
    (path,) = store(tmp_path, utterances_of({"a": [750] * 40}, dim=23))
    assert path.stat().st_size / (40 * 750 * 23) == pytest.approx(1.014, abs=0.005)


def test_a_shard_of_only_skipped_audio_opens(tmp_path):
    with write_shard(tmp_path / "shard", "source", 8, "byte") as writer:
        writer.skipped["a"] = "empty: no samples"
    shard = Shard(tmp_path / "shard")
    assert (len(shard), shard.skipped) == (0, {"a": "empty: no samples"})


@pytest.mark.parametrize("kept", [slice(0), slice(5), slice(300), slice(-1), slice(8, None)])
def test_a_cut_shard_is_named(tmp_path, kept):
    (path,) = store(tmp_path, utterances_of({"a": [40, 40]}))
    path.write_bytes(path.read_bytes()[kept])
    with pytest.raises(InputError, match=f"{path.name}: is truncated or damaged"):
        Shard(path)


def test_a_failed_job_leaves_no_shard(tmp_path):
    def fail_halfway():
        with write_shard(tmp_path / "shard", "source", 8, "byte") as writer:
            writer.add(Entry("a", "a", 1.0), np.ones((5, 8), np.float32))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert list(tmp_path.iterdir()) == []
