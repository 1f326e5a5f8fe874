# loss=custom loss._target_=my_file.MyLoss: a class or a function of (logits, labels) that gives the batch's mean.
_target_: ???
