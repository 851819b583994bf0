import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.config.corpora import expand_corpora
from xvecflow.errors import InputError


def expand(**values):
    return expand_corpora(values, "my.yaml")


def test_references_are_replaced_at_any_depth(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    values = expand(
        corpora={"calls": "/data/$x\\1/", "my-noise": "~", "unused": None},
        datasets={"a": "$calls", "b": {"path": "$calls/dev#sitw-core", "longest": 3}},
        models={"m": {"augment": {"noise": "$my-noise/cars"}, "extract": ["$calls/e.config"]}},
    )
    assert values["datasets"] == {
        "a": "/data/$x\\1",
        "b": {"path": "/data/$x\\1/dev#sitw-core", "longest": 3},
    }
    assert values["models"]["m"] == {
        "augment": {"noise": "/home/ann/cars"},
        "extract": ["/data/$x\\1/e.config"],
    }


@pytest.mark.parametrize(
    "path", ["$TMPDIR", "$data/a", "/a/$calls/b", "$calls2/a", "$calls x", "${calls}", "./$musan"]
)
def test_other_dollar_signs_stay(path):
    assert expand(corpora={"calls": "/data"}, datasets={"a": path})["datasets"] == {"a": path}


@given(st.text("$/#a. \n"))
def test_with_no_corpora_a_path_is_only_a_path(path):
    assert expand(datasets={"a": path}) == {"datasets": {"a": path}}


def test_a_folder_may_be_called_like_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "$musan").mkdir()
    assert expand(augment={"noise": "$musan/noise"}) == {"augment": {"noise": "$musan/noise"}}


def test_a_misspelt_corpus_is_pointed_out():
    with pytest.raises(InputError, match=r"corpora\.MUSAN is not used\. Did you mean 'musan'"):
        expand(corpora={"MUSAN": "/data"}, augment={"noise": "$musan/noise"})


def test_a_wrong_folder_is_told_what_it_should_hold(tmp_path):
    with pytest.raises(InputError, match=r"corpora\.musan: there is no .*/noise\. .* hold music/"):
        expand(corpora={"musan": str(tmp_path)}, augment={"noise": "$musan/noise"})


@pytest.mark.parametrize("corpora", ["/data", ["a"], {"a": 3}, {"a": {"path": "b"}}])
def test_corpora_of_another_shape_are_refused(corpora):
    with pytest.raises(InputError, match=r"my\.yaml: corpora(\.a)?: should"):
        expand(corpora=corpora)
