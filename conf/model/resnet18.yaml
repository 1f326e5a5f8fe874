# ResNet-18 as papers use it on CIFAR: a 3×3 first layer and no early pooling. It wants a GPU.
defaults: [/_shared/built_in_model, _self_]

_target_: trainer.models.resnet.ResNet18
width: 64
