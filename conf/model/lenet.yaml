# The network of PyTorch's CIFAR-10 tutorial.
_target_: trainer.models.lenet.LeNet
