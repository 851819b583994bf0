import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from models.example_networks import TANGLED, shipped

from xvecflow.errors import InputError
from xvecflow.models.xconfig.graph import build_graph

BASE = """\
input dim=${feat_dim} name=input
relu-batchnorm-layer name=a input=Append(-2,0,2) dim=16
relu-batchnorm-layer name=b dim=24
stats-layer name=stats config=mean+stddev(0:1:1:${max_chunk_size})
relu-batchnorm-layer name=c dim=8 input=stats
output-layer name=output dim=${num_targets}
"""


def graph_of(text, num_targets=100):
    return build_graph(text, "net.xconfig", feat_dim=30, num_targets=num_targets)


def edited(old, new):
    assert old in BASE
    return BASE.replace(old, new)


@pytest.mark.parametrize(
    ("name", "receptive_field", "shapes"),
    [
        ("tdnn", 15, [(150, 512), *[(1536, 512)] * 2, (512, 512), (512, 1500), (3000, 512)]),
        ("etdnn", 23, [(150, 512), *[(512, 512), (1536, 512)] * 3, *[(512, 512)] * 2, (512, 1500)]),
        ("small", 15, [(150, 256), (768, 256), (768, 256), (256, 256), (256, 768), (1536, 192)]),
        ("tiny", 15, [(150, 64), (192, 64), (192, 64), (64, 64), (64, 192), (384, 64)]),
    ],
)
def test_shipped_networks(name, receptive_field, shapes):
    graph = graph_of(shipped(name))
    affine = [node for node in graph.nodes.values() if node.name.endswith(".affine")]
    assert [(node.input_dim, node.dim) for node in affine][: len(shapes)] == shapes
    assert graph.receptive_field == receptive_field
    assert graph.warnings == ()


def test_sizes_contexts_and_levels():
    graph = graph_of(BASE)
    described = {
        name: (node.dim, node.left, node.right, node.level)
        for name in ["input", "a.affine", "b", "stats", "c.relu", "output"]
        if (node := graph.find(name))
    }
    assert described == {
        "input": (30, 0, 0, "frame"),
        "a.affine": (16, 2, 2, "frame"),
        "b": (24, 2, 2, "frame"),
        "stats": (48, 2, 2, "segment"),
        "c.relu": (8, 2, 2, "segment"),
        "output": (100, 2, 2, "segment"),
    }
    assert graph.find("b").name == "b.batchnorm"
    assert graph.parameters == 91 * 16 + 17 * 24 + 49 * 8 + 9 * 100


def test_canonical_text_never_changes():
    """A change here would retrain every user's models."""
    assert graph_of(TANGLED).canonical().splitlines() == [
        "input() Input dim=30",
        "norm(input) BatchNorm target_rms=0.5",
        "a.affine(norm@-3,norm@-1,norm,norm@2) Affine dim=11",
        "a.relu(a.affine) Activation function=relu",
        "a.renorm(a.relu) Renorm add_log_stddev=True target_rms=2.0",
        "b.affine(a.renorm@-2,a.renorm,a.renorm@2) Affine dim=12",
        "b.relu(b.affine) Activation function=relu",
        "b.batchnorm(b.relu) BatchNorm",
        "b.dropout(b.batchnorm) Dropout proportion=0.2",
        "c.linear(b.dropout@-1,a.renorm,input@4) Affine bias=False dim=4",
        "c.affine(c.linear) Affine dim=12",
        "c.tanh(c.affine) Activation function=tanh",
        "sum(0.66*b.dropout+c.tanh@-1) Identity",
        "d.affine(sum@1,sum) Affine dim=16",
        "d.batchnorm(d.affine) BatchNorm",
        "d.so(d.batchnorm) ScaleOffset",
        "d.relu(d.so) Activation function=relu",
        "stats-pooling-0-10000(d.relu) StatsPooling last_frame=10000",
        "ahead.affine(input@2,input@3) Affine dim=5",
        "ahead.sigmoid(ahead.affine) Activation function=sigmoid",
        "means-pooling-0-10000(ahead.sigmoid) StatsPooling last_frame=10000 stddev=False",
        "embedding(stats-pooling-0-10000,means-pooling-0-10000) Affine dim=9",
        "last.affine(embedding) Affine dim=8",
        "last.relu(last.affine) Activation function=relu",
        "last.batchnorm(last.relu) BatchNorm",
        "output.affine(last.batchnorm) Classifier",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  # dim=3 $unknown \\\n\n\t"),
        (" ", "\t"),
        (" ", "\u00a0 "),
        ("=", " = "),
        ("-", "\u2013"),
        ("input dim", "\ufeffinput\u200b dim"),
        (" dim=16", " \\\n   dim=16"),
        (") dim=16", ")dim=16"),
        ("${feat_dim}", "$feat_dim"),
        ("${feat_dim}", "23"),
        ("${num_targets}", "7361"),
        (" dim=${num_targets}", " include-log-softmax=true"),
        ("${max_chunk_size}", "10000"),
        ("config=", "dim=48 config="),
        ("name=b dim=24", "dim=24 name=b"),
        ("name=b", "name=b input=[-1] target-rms=1.0 bottleneck-dim=-1 dropout-proportion=0.1"),
        ("name=b", 'name=b ng-affine-options="max-change=1.5 dim=3" self-repair-scale=1e-05'),
        ("name=b", "name=b l2-regularize=0.01 max-change=0.75"),
        ("name=b", "name=b input=a.batchnorm"),
        ("Append(-2,0,2)", "Append( -2, 0, +2 )"),
        ("Append(-2,0,2)", '"Append(input@-2, [-1], input @ 2)"'),
        ("Append(-2,0,2)", "Offset(Append(-1, Append(Offset(input, 1), 3)), -1)"),
        (
            "relu-batchnorm-layer name=b",
            "relu-layer name=spare dim=3\nrelu-batchnorm-layer name=b input=[-2]",
        ),
    ],
)
def test_other_spellings_give_the_same_network(old, new):
    graph = graph_of(edited(old, new))
    assert graph.canonical() == graph_of(BASE).canonical()
    again = graph_of(graph.resolved_text())
    assert again.canonical() == graph.canonical()
    assert again.warnings == ()
    assert again.resolved_text() == graph.resolved_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dim=24", "dim=25"),
        ("-2,0,2", "2,0,-2"),
        ("name=b", "name=renamed"),
        ("name=b", "name=b target-rms=0.5"),
        ("batchnorm-layer name=b", "renorm-layer name=b"),
        ("mean+stddev", "mean"),
    ],
)
def test_real_edits_give_another_network(old, new):
    assert graph_of(edited(old, new)).canonical() != graph_of(BASE).canonical()


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("${feat_dim}", "23", "line 1: dim=23, but the features have 30 values"),
        ("${num_targets}", "7361", "line 6: dim=7361, but training has 100 speakers"),
        ("name=b", "name=b l2-regularize=0.01", "line 3: l2-regularize=0.01 is ignored"),
        ("-layer name=b", "-dropout-layer name=b", "line 3: dropout stays at Kaldi's default"),
        ("config=", "input=a config=", "line 3: b does not feed the output"),
    ],
)
def test_warnings_are_given_once(old, new, warning):
    graph = graph_of(edited(old, new))
    (given_warning,) = graph.warnings
    assert given_warning.startswith(f"net.xconfig, {warning}")
    assert (graph.input.dim, graph.output.dim) == (30, 100)
    assert graph_of(graph.resolved_text()).warnings == ()


def test_options_with_no_effect_give_no_warning():
    text = edited("name=b", "name=b l2-regularize=0.0 learning-rate-factor=1.0 max-change=2")
    assert graph_of(text).warnings == ()


@pytest.mark.parametrize("written", ["${num_targets}", "$num_targets", "7361"])
def test_the_key_is_known_before_the_speakers_are(written):
    early = graph_of(edited("${num_targets}", written), num_targets=None)
    assert early.canonical() == graph_of(BASE).canonical()
    assert early.warnings == ()
    assert early.parameters == graph_of(BASE).parameters - 9 * 100
    assert graph_of(early.resolved_text()).output.dim == 100


def test_resolved_text_keeps_comments_and_fills_in_sizes():
    text = graph_of(
        "# Mine, up to ${max_chunk_size}\n" + edited("${feat_dim}", "23")
    ).resolved_text()
    assert text.startswith("# Mine, up to 10000\ninput dim=30 name=input\n")
    assert text.endswith("output-layer name=output dim=100\n")


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("batchnorm-layer name=b", "bachnorm-layer name=b", 3, "mean 'relu-batchnorm-layer'"),
        ("relu-batchnorm-layer name=b", "prefinal-layer name=b", 3, "not a supported type"),
        ("input dim", "cat <<EOF > network.xconfig\ninput dim", 1, "expected key=value"),
        ("dim=24", "dmi=24", 3, "Did you mean 'dim'"),
        ("dim=24", "dim=24 zzz=1", 3, "Its options are name, input, dim"),
        ("dim=24", "dim=24 dim=25", 3, "dim is given twice"),
        ("dim=24", "dim=", 3, "has no value"),
        ("dim=24", "dim=0", 3, "from 1 to 100,000"),
        ("dim=24", "dim=2.5", 3, "whole number"),
        ("dim=24", "dim=24 target-rms=nan", 3, "must be a number"),
        ("dim=24", "dim=24 target-rms=0", 3, "above 0"),
        ("dim=24", "dim=24 dropout-proportion=1", 3, "under 1"),
        ("dim=24", "dim=24 add-log-stddev=yes", 3, "true or false"),
        ("dim=24", "$tdnn_opts dim=24", 3, "$tdnn_opts has no value here"),
        ("dim=24", "dim=${num_targets}", 3, "only be the output layer's dim"),
        ("${feat_dim}", "${featdim}", 1, "Did you mean 'feat_dim'"),
        ("name=b", "nmae=b", 3, "'nmae' a misspelling"),
        ("name=b", "name=a", 3, "already used on line 2"),
        ("name=b", "name=a.relu", 3, "already used on line 2"),
        ("name=b", "name=../b", 3, "not a valid name"),
        ("input=stats", "input=stat", 5, "Did you mean 'stats'"),
        ("name=b", "name=b input=c", 3, "no layer above this line is named 'c'"),
        ("name=b", "name=b input=[-3]", 3, "not one of the 2 layers"),
        ("name=b", "name=b input=Sum(a, input)", 3, "has 16 values and input has 30"),
        ("name=b", "name=b input=Sum(a, Append(a, a))", 3, "equally many"),
        ("-2,0,2)", "-2,0,2", 2, "expected ')', but found the end"),
        ("-2,0,2)", "-2 0 2)", 2, "expected ')', but found '0'"),
        ("Append(-2,0,2)", "-2,0,2", 2, "expected the end"),
        ("Append", "append", 2, "Did you mean 'Append'"),
        ("Append(-2,0,2)", "IfDefined(-1)", 2, "IfDefined() is not supported"),
        ("input=stats", "input=Append(b, stats)", 5, "mixes b"),
        ("input=stats", "input=Append(-1,0,1)", 5, "no frames to offset"),
        ("input=stats", "input=b", 6, "no x-vector"),
        ("stddev(", "stddev+count(", 4, "with no count"),
        ("0:1:1:", "-99:3:9:", 4, "moving window"),
        ("${max_chunk_size}", "3", 4, "need 5 frames"),
        ("config=", "dim=24 config=", 4, "gives 48"),
        (
            "output-layer",
            "stats-layer name=s config=mean(0:1:1:9)\noutput-layer",
            6,
            "already pooled",
        ),
        ("name=input\n", "name=input\ninput name=ivector dim=100\n", 2, "second input"),
        ("input dim=${feat_dim} name=input", "", 2, "first layer must be"),
        ("output-layer", "output-layer name=other\noutput-layer", 7, "second output"),
        ("${num_targets}", "9\nrelu-layer name=z dim=3", 7, "cannot feed"),
    ],
)
def test_faults_name_the_line_and_the_cause(old, new, line, cause):
    for num_targets in (None, 100):
        with pytest.raises(InputError) as raised:
            graph_of(edited(old, new), num_targets)
        assert str(raised.value).startswith(f"net.xconfig, line {line}: ")
        assert cause in str(raised.value)


@pytest.mark.parametrize("text", ["", "# nothing\n", BASE.rpartition("output-layer")[0]])
def test_a_network_needs_an_output(text):
    with pytest.raises(InputError, match=r"net\.xconfig has no output layer"):
        graph_of(text)


OVERSIZED = {
    "file": BASE + "#" * 1_000_000,
    "line": edited("-2,0,2", "0," * 6_000 + "0"),
    "nesting": edited("Append(-2,0,2)", "Append(" * 1_000 + "0" + ")" * 1_000),
    "context": edited("-2,0,2", "-9999,0"),
    "layers": BASE + "".join(f"relu-layer name=n{n} input=a\n" for n in range(1_000)),
    "parameters": edited("dim=24", "dim=100000").replace("dim=16", "dim=100000"),
}


@pytest.mark.parametrize("what", OVERSIZED)
def test_limits(what):
    with pytest.raises(InputError, match="over the limit of") as raised:
        graph_of(OVERSIZED[what])
    assert len(str(raised.value)) < 250


@given(st.data())
def test_damaged_text_is_refused_or_survives_a_round_trip(data):
    junk = st.text("()[]@,=#$\\\"'-+.: \n019ab", max_size=3) | st.text(max_size=2)
    for _ in range(10):
        start = data.draw(st.integers(0, len(TANGLED)))
        text = TANGLED[:start] + data.draw(junk) + TANGLED[start + data.draw(st.integers(0, 3)) :]
        try:
            graph = graph_of(text)
        except InputError:
            continue
        again = graph_of(graph.resolved_text())
        assert (again.canonical(), again.warnings) == (graph.canonical(), ())


def test_parsing_imports_neither_torch_nor_numpy():
    code = (
        "import sys, xvecflow.models.registry; sys.exit(len({'torch', 'numpy'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
