# The network of PyTorch's CIFAR-10 tutorial.
defaults: [_built_in, _self_]

_target_: trainer.models.lenet.LeNet
