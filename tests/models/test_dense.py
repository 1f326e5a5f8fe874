import pytest
import torch
from torch import nn

from trainer.models import dense


@pytest.fixture
def layers(monkeypatch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(dense, "onednn_is_faster", lambda: True)
    ours, plain = dense.Dense(400, 256), nn.Linear(400, 256)
    plain.load_state_dict(ours.state_dict())
    return ours, plain


def uses_onednn(output):
    return "OneDnn" in type(output.grad_fn).__name__


@pytest.mark.parametrize("penalised", [False, True])
def test_outputs_and_gradients_are_those_of_a_plain_layer(layers, penalised):
    rows = torch.randn(100, 400, requires_grad=True)

    def results(layer):
        output = layer(rows)
        loss = output.tanh().square().mean()
        if penalised:
            loss = torch.autograd.grad(loss, rows, create_graph=True)[0].norm()
        return output, *torch.autograd.grad(loss, [rows, *layer.parameters()])

    ours, plain = map(results, layers)
    assert uses_onednn(ours[0])
    torch.testing.assert_close(ours[0], plain[0])
    torch.testing.assert_close(ours[1:], plain[1:], rtol=1e-3, atol=1e-9)


def test_small_products_mixed_precision_and_evaluation_stay_with_torch(layers):
    layer, rows = layers[0], torch.randn(100, 400)
    assert not uses_onednn(layer(rows[:2]))
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(rows).dtype == torch.bfloat16
    assert not uses_onednn(layer.eval()(rows))
