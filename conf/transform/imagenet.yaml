# The usual recipe for photos of any size.
train:
  crop:
    _target_: torchvision.transforms.v2.RandomResizedCrop
    size: 224
    scale: [0.08, 1.0]     # the crop's share of the area
    ratio: [0.75, 1.3333333333333333]
    interpolation: bilinear
    antialias: true
  flip:
    _target_: torchvision.transforms.v2.RandomHorizontalFlip
    p: 0.5
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: 256              # of the shorter side
    max_size: null
    interpolation: bilinear
    antialias: true
  crop:
    _target_: torchvision.transforms.v2.CenterCrop
    size: 224
normalize:                 # of ImageNet, which pretrained models expect
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
size: null                 # another side for the images, such as 160; the sizes above keep their proportions
