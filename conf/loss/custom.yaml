# loss=custom loss._target_=my_file.MyLoss: a class or a function of (logits, labels) that gives the batch's mean.
# It receives num_classes and class_counts (of the training split) if it accepts them.
_target_: ???
