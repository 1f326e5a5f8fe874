# The network of PyTorch's CIFAR-10 tutorial.
defaults: [/_shared/built_in_model, _self_]

_target_: trainer.models.lenet.LeNet
