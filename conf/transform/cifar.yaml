# Pad and crop, flip, normalize: the usual recipe for small images of any one size.
train:
  crop:
    _target_: torchvision.transforms.v2.RandomCrop
    size: null             # null is the size of the images
    padding: 4
    pad_if_needed: false
    padding_mode: constant # constant, edge, reflect or symmetric
    fill: 0
  flip:
    _target_: torchvision.transforms.v2.RandomHorizontalFlip
    p: 0.5
eval: {}
normalize:                 # of CIFAR-10's training images; averaged for grey ones
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2470, 0.2435, 0.2616]
