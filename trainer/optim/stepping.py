"""Takes an optimizer's step. For SGD on a small model, most of that time would otherwise not be arithmetic."""

import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.optim.sgd import sgd

SGD_SETTINGS = ("lr", "momentum", "dampening", "nesterov", "weight_decay", "maximize", "fused")
# The momentum of a dead unit decays into denormal numbers and stays there, and on those some CPUs are many times
# slower. This much is far too little to move a weight.
NEGLIGIBLE_MOMENTUM, STEPS_BETWEEN_CLEARINGS = 1e-30, 64


def take_step(optimizer: torch.optim.Optimizer, step: int) -> None:
    """Take a step, with the result of `optimizer.step()`."""
    if not _is_plain_sgd(optimizer):
        optimizer.step()
        return
    with torch.no_grad():
        for group in optimizer.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            momenta = [optimizer.state[weight]["momentum_buffer"] for weight in weights] if group["momentum"] else []
            sgd(weights, [weight.grad for weight in weights], momenta, **{key: group[key] for key in SGD_SETTINGS})
            if step % STEPS_BETWEEN_CLEARINGS == 0:
                for momentum in (each for each in momenta if each.is_cpu):
                    momentum.copy_(nn.functional.hardshrink(momentum, NEGLIGIBLE_MOMENTUM))


def _is_plain_sgd(optimizer: torch.optim.Optimizer) -> bool:
    """Tell whether it is fused SGD with all of its momenta made, and with no hook on its steps."""
    if type(optimizer) is not torch.optim.SGD or "step" in vars(optimizer):
        return False
    own_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if own_hooks or _global_optimizer_pre_hooks or _global_optimizer_post_hooks:
        return False
    groups = optimizer.param_groups
    momenta = sum(len(group["params"]) for group in groups if group["momentum"])
    return len(optimizer.state) == momenta and all(group["fused"] for group in groups)
