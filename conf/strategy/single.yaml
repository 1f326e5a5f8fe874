# One GPU (CUDA or MPS).
name: single
devices: auto  # [2] takes the third GPU; auto: the first
