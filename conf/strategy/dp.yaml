# nn.DataParallel: one process that splits each batch between GPUs.
name: dp
devices: auto  # a count or a list of GPU indices; auto: all of them
