# @package _global_
# Any model of the timm library (the timm extra). +model.NAME=VALUE passes an argument to timm.create_model.
defaults: [/_shared/built_in_model, _self_]

model:
  _target_: trainer.models.from_timm.timm_model
  name: resnet18         # an architecture, or one with a weights tag, such as convnext_tiny.fb_in22k
  pretrained: false      # start from the published weights, with a new head
  freeze_backbone: false # train the head alone
transform:
  normalize:             # that of the weights, in place of the transform's
    mean: model
    std: model
