# model=custom model._target_=my_file.Net, and +model.NAME=VALUE for each argument.
# It receives num_classes, in_channels and image_size if it accepts them.
_target_: ???
