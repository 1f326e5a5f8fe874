# @package _global_
# Any of torchvision's classifiers. +model.NAME=VALUE passes an argument to its builder.
defaults: [/_shared/built_in_model, _self_]

model:
  _target_: trainer.models.from_torchvision.torchvision_model
  name: resnet18
  pretrained: false      # start from the published weights, with a new head
  weights: DEFAULT       # which ones, such as IMAGENET1K_V1
  freeze_backbone: false # train the head alone
transform:
  normalize:             # that of the weights, in place of the transform's
    mean: model
    std: model
