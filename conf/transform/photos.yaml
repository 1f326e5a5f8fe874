# The whole photo, squeezed to a square, and no augmentation: nothing that decides a label is cut off or mirrored.
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: [224, 224]
  flip: null               # transform=photos_flip has one
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: [224, 224]
normalize:                 # of ImageNet, which pretrained models expect
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
size: null                 # another side for the images, such as 160
