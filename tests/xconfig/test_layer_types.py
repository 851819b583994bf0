import pytest

from xvecflow.errors import InputError
from xvecflow.models.xconfig.graph import build_graph

STATS = "stats-layer name=stats config=mean(0:1:1:999)"
HALVED = "conv2d-layer name=h channels=2 stride=2"


def graph_of(*lines):
    text = ["input name=input", "relu-layer name=a dim=12", *lines, "output-layer name=output"]
    return build_graph("\n".join(text), "net.xconfig", feat_dim=30, num_targets=None)


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ("", "a.relu@-1,a.relu", "f.linear,f.linear@1"),
        ("time-stride=-3", "a.relu@3,a.relu", "f.linear,f.linear@-3"),
        ("time-stride=0", "a.relu", "f.linear"),
        ("time-stride=2 context=shift-left", "a.relu@-2,a.relu", "f.linear@-2,f.linear"),
        ("time-stride=2 context=left-only", "a.relu@-2,a.relu", "f.linear"),
        ("context=none", "a.relu", "f.linear"),
    ],
)
def test_a_factorised_layer_has_kaldis_nodes(options, first, second):
    graph = graph_of(f"tdnnf-layer name=f bottleneck-dim=4 dropout-proportion=0.1 {options}", STATS)
    assert [line for line in graph.canonical().splitlines() if line.startswith("f.")] == [
        f"f.linear({first}) Affine bias=False dim=4 orthonormal=-1.0",
        f"f.affine({second}) Affine dim=12",
        "f.relu(f.affine) Activation function=relu",
        "f.batchnorm(f.relu) BatchNorm",
        "f.dropout(f.batchnorm) Dropout mask=continuous proportion=0.1",
        "f.noop(0.66*a.relu+f.dropout) Identity",
    ]


def test_without_a_bypass_a_factorised_layer_may_change_the_size():
    last = graph_of("tdnnf-layer name=f dim=9 bottleneck-dim=4 bypass-scale=0", STATS).find("f")
    assert (last.name, last.dim) == ("f.batchnorm", 9)


def test_canonical_text_never_changes():
    """A change here would retrain every user's models."""
    graph = graph_of(
        "mean-norm-layer name=m variance=true",
        "conv1d-layer name=c dilation=2",
        "se-res2-layer name=s groups=2",
        "resnet-layer name=r channels=2 stride=2",
        "plain-blstm-layer name=l cell-dim=4",
        "self-attention-layer name=t",
        "attentive-stats-layer name=stats global-context=true",
    )
    names = ["m", "c.conv", "c", "s.res2", "s.se", "r.1.shortcut", "r.1.batchnorm1", "r", "l"]
    assert [graph.find(name).canonical() for name in [*names, "t.attention", "stats"]] == [
        "m(a.relu) MeanNorm variance=True",
        "c.conv(m) Conv1d dilation=2 dim=12 kernel=3",
        "c.batchnorm(c.relu) BatchNorm learnt=True",
        "s.res2(s.batchnorm1) Res2 groups=2 kernel=3",
        "s.se(s.batchnorm2) SqueezeExcite bottleneck_dim=128",
        "r.1.shortcut(s.noop) Conv2d band_stride=2 channels=2 input_channels=1 kernel=1 "
        "time_stride=2",
        "r.1.batchnorm1(r.1.conv1) BatchNorm block_dim=2 learnt=True",
        "r.1.relu2(r.1.batchnorm3+r.1.batchnorm2) Activation function=relu",
        "l(r.1.relu2) Lstm cell_dim=4 directions=2",
        "t.attention(t.renorm) SelfAttention heads=4",
        "stats(t.noop) AttentivePooling bottleneck_dim=128 global_context=True heads=8 "
        "last_frame=10000",
    ]


@pytest.mark.parametrize(
    "kind",
    [
        "tdnnf-layer bottleneck-dim=4",
        "se-res2-layer",
        "self-attention-layer",
        "squeeze-excite-layer",
        "mean-norm-layer",
        "attentive-stats-layer",
        "stats-layer config=mean(0:1:1:99)",
    ],
)
def test_a_size_mismatch_names_both_layers_and_both_sizes(kind):
    with pytest.raises(
        InputError, match=r"line 3: wide has (dim=)?40\b.* (a has 12|12 values of a)"
    ):
        graph_of(f"{kind} name=wide dim=40", STATS)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["self-attention-layer name=b heads=5"], "b cannot split the 12 values of a into heads=5"),
        (["attentive-stats-layer name=b heads=5"], "into heads=5"),
        (["attentive-stats-layer name=b input=Append(-2,2) max-frames=3"], "Raise max-frames"),
        (["se-res2-layer name=b"], "into groups=8"),
        (["se-res2-layer name=b groups=1"], "from 2"),
        (["conv1d-layer name=b kernel-size=4"], "must be odd"),
        (["conv1d-layer name=b dilation=0"], "from 1"),
        (["resnet-layer name=b"], "needs channels="),
        (["resnet-layer name=b channels=-1"], "channels=-1 must be"),
        (["plain-lstm-layer name=b dim=4"], "needs cell-dim="),
        (["tdnnf-layer name=b bottleneck-dim=12"], "under the layer's dim, 12"),
        (["tdnnf-layer name=b bottleneck-dim=4 bypass-scale=2"], "from -1 to 1"),
        (["tdnnf-layer name=b bottleneck-dim=4 time-stride=x"], "whole number"),
        (["tdnnf-layer name=b bottleneck-dim=4 context=left"], "one of default, shift-left"),
        (["fast-lstmp-layer name=b cell-dim=4"], "use plain-lstm-layer"),
        (["attention-relu-renorm-layer name=b"], "use self-attention-layer"),
        (["conv-relu-batchnorm-layer name=b"], "Use conv1d-layer, conv2d-layer"),
        (["self-atention-layer name=b"], "Did you mean 'self-attention-layer'"),
        (["plain-lstm-layr name=b"], "Did you mean 'plain-lstm-layer'"),
        ([STATS, "conv1d-layer name=b"], "its input stats comes after pooling"),
        ([HALVED, "relu-layer name=b input=Append(h, a)"], "h, which has one frame in 2, with a"),
        ([HALVED, "relu-layer name=b input=Append(-1,0)"], "cannot be offset"),
        (
            [HALVED, HALVED.replace("=h", "=i input=a@1"), "relu-layer name=b input=Sum(h, i)"],
            "at different times",
        ),
    ],
)
def test_faults_name_the_line_and_the_cause(lines, cause):
    with pytest.raises(InputError) as raised:
        graph_of(*lines)
    assert str(raised.value).startswith(f"net.xconfig, line {len(lines) + 2}: ")
    assert cause in str(raised.value)


def test_work_and_values_are_counted_for_each_frame_of_the_features():
    graph = graph_of(HALVED, STATS, "affine-layer name=embedding dim=1000")
    assert graph.multiply_adds == 30 * 12 + 6 * 2 * 9 // 2
    assert graph.values_per_frame == 30 + 2 * 12 + 3 * 6 * 2 // 2
