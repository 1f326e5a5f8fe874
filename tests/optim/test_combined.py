import copy

import pytest
import torch

from trainer.optim.groups import Combined


@pytest.fixture
def parts():
    first, second = (torch.nn.Parameter(torch.ones(2)) for _ in range(2))
    optimizer = Combined([torch.optim.SGD([first], lr=0.1, momentum=0.9), torch.optim.Adam([second], lr=0.1)])

    def closure():
        optimizer.zero_grad()
        (loss := (first + second).sum()).backward()
        return loss

    return optimizer, closure, first, second


def test_a_step_with_a_closure_and_dropping_the_gradients(parts):
    optimizer, closure, first, second = parts
    assert optimizer.step(closure) == 4
    assert first.tolist() + second.tolist() == pytest.approx([0.9] * 4)
    optimizer.zero_grad(set_to_none=False)
    assert first.grad.tolist() == second.grad.tolist() == [0, 0]
    optimizer.zero_grad()
    assert first.grad is second.grad is None


def test_the_state_is_that_of_each_parameters_own_optimizer(parts):
    optimizer, closure, first, second = parts
    assert first not in optimizer.state
    optimizer.step(closure)
    assert "momentum_buffer" in optimizer.state[first] and "exp_avg" in optimizer.state[second]
    twin = copy.deepcopy(optimizer)
    optimizer.state.clear()
    assert [len(each.state) for each in (*optimizer.optimizers, twin)] == [0, 0, 2]


def test_hooks_schedulers_and_new_groups(parts):
    optimizer, closure, _, second = parts
    calls, hooks = [], ["step", "state_dict", "load_state_dict"]
    names = [f"{hook}_{when}" for hook in hooks for when in ("pre", "post")]
    for name in names:
        getattr(optimizer, f"register_{name}_hook")(lambda *_, name=name: calls.append(name))
    optimizer.add_param_group({"params": torch.nn.Parameter(torch.ones(1)), "lr": 1.0})
    with pytest.raises(ValueError, match="more than one"):
        optimizer.add_param_group({"params": [second]})
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.step(closure)
    scheduler.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert calls == names
    assert [group["lr"] for group in optimizer.param_groups] == [0.05, 0.5, 0.05]
    assert optimizer.defaults["lr"] == 0.1 and "Parameter Group 2" in repr(optimizer)
