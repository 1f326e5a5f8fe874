# Small enough to train on a laptop's CPU.
defaults: [/_shared/built_in_model, _self_]

_target_: trainer.models.convnet.ConvNet
widths: [32, 64, 128]  # one stage for each; every stage halves the image
dropout: 0.0
