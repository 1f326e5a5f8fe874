# DataParallel on several GPUs, else CUDA or MPS, else the CPU.
name: auto
devices: auto  # a count or a list of GPU indices; auto: all of them
