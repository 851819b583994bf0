import pytest
import torch

from xvecflow.training.optimiser import Muon, orthogonalise, orthogonalise_batched


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_steps_agree_with_torchs_muon(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    muon = Muon({"matrix": ours}, weight_decay=0.05)
    peer = torch.optim.Muon([theirs], 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        theirs.grad = torch.randn(shape)
        ours.grad = theirs.grad.clone()
        muon.step(0.1)
        peer.step()
    # torch's is in bfloat16.
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()
    assert ours.grad is None


def test_an_overflow_leaves_the_weights_finite():
    matrix = torch.nn.Parameter(torch.ones(3, 4))
    matrix.grad = torch.tensor([torch.nan, torch.inf, -torch.inf, 0]).repeat(3, 1)
    Muon({"matrix": matrix}, weight_decay=0).step(0.1)
    assert matrix.tolist() == [[1] * 4] * 3


def test_a_convolution_moves_as_its_flattened_matrix_does():
    torch.manual_seed(0)
    start, gradient = torch.randn(2, 30, 2, 3, 3)
    kernel = torch.nn.Parameter(start.clone(memory_format=torch.channels_last))
    matrix = torch.nn.Parameter(start.flatten(1).clone())
    kernel.grad, matrix.grad = gradient.clone(), gradient.flatten(1).clone()
    Muon({"kernel": kernel, "matrix": matrix}, weight_decay=0.05).step(0.1)
    torch.testing.assert_close(kernel.flatten(1), matrix)


def test_stacking_and_padding_change_no_matrix():
    torch.manual_seed(0)
    shapes = [(6, 20), (13, 6), (6, 6), (4, 9), (30, 1)]
    matrices = [10.0**number * torch.randn(shape) for number, shape in enumerate(shapes)]
    expected = [orthogonalise(each) for each in matrices]
    together = orthogonalise_batched(matrices, torch.float32)
    torch.testing.assert_close(together, expected, atol=1e-4, rtol=0)
