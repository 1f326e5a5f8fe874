# @package _global_
# Any model of the timm library (the timm extra). +model.NAME=VALUE passes an argument to timm.create_model.
defaults: [/_shared/built_in_model, _self_]

model:
  _target_: trainer.models.from_timm.timm_model
  name: resnet18         # an architecture, or one with a weights tag, such as convnext_tiny.fb_in22k
  pretrained: false      # start from the published weights, with a new head
  freeze_backbone: false # train the head alone
  tuned_blocks: 0        # and this many of the last blocks with it
  pooled_blocks: 0       # for a vision transformer: a head on the class token and mean patch of this many last blocks
  random_features: null  # with pooled_blocks: that head is solved in closed form, with this many Fourier features added
  landmarks: 0           # in a stored run, the training images that its head holds; a new run gets random_features instead
  zero_head: false       # start the new head at zero
  weights_file: null     # a local copy of the published weights
transform:
  normalize:             # that of the weights, in place of the transform's
    mean: model
    std: model
