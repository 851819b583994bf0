import pytest
import torch
from models.example_networks import random_network

from xvecflow.models.xconfig.interpreter.network import orthonormalise
from xvecflow.models.xconfig.operations import FLOATING


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
@pytest.mark.parametrize("scale", [FLOATING, 1.0, 0.2])
@pytest.mark.parametrize("start", [0.02, 0.3, 30])
def test_steps_lead_to_the_nearest_semi_orthogonal_matrix(shape, scale, start):
    torch.manual_seed(0)
    weight = start * torch.randn(shape, dtype=torch.float64)
    left, singular, right = torch.linalg.svd(weight, full_matrices=False)
    for _ in range(50):
        orthonormalise(weight, scale)
    if scale == FLOATING:
        scale = torch.linalg.matrix_norm(weight, 2).item()
        assert scale == pytest.approx(singular.square().mean().sqrt().item(), rel=0.1)
    torch.testing.assert_close(weight, scale * left @ right)


def test_a_step_near_the_target_is_the_papers():
    torch.manual_seed(0)
    weight = torch.nn.init.orthogonal_(torch.empty(6, 20), 2) + 0.01 * torch.randn(6, 20)
    products = weight @ weight.T
    alpha_squared = (products @ products).trace() / products.trace()
    expected = weight - (products - alpha_squared * torch.eye(6)) @ weight / (2 * alpha_squared)
    orthonormalise(weight, FLOATING)
    torch.testing.assert_close(weight, expected)


def test_a_network_constrains_only_what_its_xconfig_says():
    network = random_network(
        "input name=input\n"
        "linear-component name=fixed dim=9 orthonormal-constraint=2\n"
        "linear-component name=free\n"
        "tdnnf-layer name=f bottleneck-dim=4\n"
        "stats-layer name=stats config=mean(0:1:1:99)\n"
        "output-layer name=output"
    )
    assert network.graph.warnings == ()
    state = network.state_dict()
    before = {key: each.add_(0.03 * torch.randn_like(each)).clone() for key, each in state.items()}
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(5):
            network.constrain()
    changed = [key for key in state if not torch.equal(state[key], before[key])]
    assert changed == ["nodes/fixed.weight", "nodes/f/linear.weight"]
    fixed, floating = (torch.linalg.svdvals(state[key]) for key in changed)
    torch.testing.assert_close(fixed, torch.full([7], 2.0))
    torch.testing.assert_close(floating, floating.mean().expand(4))
