# DistributedDataParallel: a process for each GPU, or that many CPU processes where there is no GPU.
name: ddp
devices: auto                  # a count or a list of GPU indices; auto: all GPUs, or 2 CPU processes
sync_batchnorm: false          # BatchNorm over the global batch (GPUs only)
find_unused_parameters: false  # for models that leave some parameters out of a step
timeout_minutes: 30            # how long a rank waits for the others
