# model=custom model._target_=my_file.Net, and +model.NAME=VALUE for each argument.
# It receives num_classes, in_channels, image_size, restoring and download if it accepts them.
_target_: ???
