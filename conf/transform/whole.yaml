# The whole photo, squeezed into a square. Nothing that is measured or labelled is cropped away or mirrored.
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: [224, 224]
    interpolation: bilinear
    antialias: true
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: [224, 224]
    interpolation: bilinear
    antialias: true
normalize:                 # of ImageNet, which pretrained models expect
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
