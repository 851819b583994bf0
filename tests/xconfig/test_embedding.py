import pytest
from models.example_networks import TANGLED, shipped

from xvecflow.errors import InputError
from xvecflow.models.extract_config import format_extract_config, parse_extract_config
from xvecflow.models.xconfig.spec import XconfigSpec


def spec_of(text):
    return XconfigSpec.parse(text, "net.xconfig", 30)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (shipped("tdnn"), "tdnn6.affine"),
        (shipped("etdnn"), "tdnn11.affine"),
        (shipped("small"), "tdnn6.affine"),
        (shipped("tdnn").replace("name=tdnn6", "name=tdnn6 bottleneck-dim=64"), "tdnn6.affine"),
        (shipped("tiny").replace("batchnorm-layer name=tdnn6", "#"), "stats"),
        (TANGLED, "embedding"),
    ],
    ids=["tdnn", "etdnn", "small", "bottleneck", "no affine", "affine-layer"],
)
def test_auto_is_the_first_affine_layer_after_pooling(text, expected):
    assert spec_of(text).choose_layers(["auto"], "extract") == [expected]


def test_spelling_and_order_are_kept_without_duplicates():
    names = ["tdnn6", "auto", "stats", "tdnn6.affine", "tdnn6"]
    chosen = spec_of(shipped("small")).choose_layers(names, "extract")
    assert chosen == ["tdnn6", "tdnn6.affine", "stats"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["tdnn6.affine"], "'tdnn6.affine' is a frame-level layer of net.xconfig"),
        (["auto", "input"], "frame-level"),
        (["tdnn12.afine"], "Did you mean 'tdnn12.affine'?"),
        (["../tdnn11.affine"], "has no layer"),
        (["output"], "is the output layer"),
        ([], "no layer is named"),
    ],
)
def test_a_wrong_layer_is_explained_in_a_few_lines(names, cause):
    with pytest.raises(InputError) as raised:
        spec_of(shipped("etdnn")).choose_layers(names, "models.big.extract")
    why, advice, valid = str(raised.value).splitlines()
    assert why.startswith("models.big.extract: ")
    assert cause in why
    assert advice.startswith("Use tdnn11.affine")
    assert "stats (3000), tdnn11.affine (512)" in valid
    assert "tdnn10" not in valid
    assert "output" not in valid


@pytest.mark.parametrize(
    ("layer", "node"),
    [
        ("auto", "tdnn6.affine"),
        ("tdnn7.relu", "tdnn7.relu"),
        ("tdnn7", "tdnn7.batchnorm"),
        ("stats", "stats-pooling-0-10000"),
    ],
)
def test_extract_config_uses_kaldis_node_names(layer, node):
    spec = spec_of(shipped("tdnn"))
    text = format_extract_config(spec, layer)
    assert text == f"output-node name=output input={node}\n"
    assert spec.choose_layers([parse_extract_config(text, "x")], "x") == [node]


@pytest.mark.parametrize(
    "text",
    [
        "output-node name=output input=tdnn6.affine",
        "\ufeff# x-vectors\r\n\r\n\toutput-node\u00a0input = tdnn6.affine\tname=output # here\r\n",
        'output-node name=output input="tdnn6.affine" objective=linear\n',
        "output-node name=output input=Round(tdnn6.affine, 1)\n",
    ],
)
def test_extract_config_as_people_save_it(text):
    assert parse_extract_config(text, "extract.config") == "tdnn6.affine"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "is empty"),
        ("tdnn6.affine", "line 1: expected a line such as"),
        ("output-node name=output", "line 1: expected a line such as"),
        ("output-node name=output input=Append(a, b)", "must name one node"),
        ("output-node name=output input=../a", "must name one node"),
        ("output-node name=output input=$layer", "has no value here"),
        ("output-node name=output input=a\noutput-node name=output input=b", "line 2: only one"),
    ],
)
def test_faulty_extract_config(text, cause):
    with pytest.raises(InputError, match=rf"^extract\.config.*{cause}"):
        parse_extract_config(text, "extract.config")
