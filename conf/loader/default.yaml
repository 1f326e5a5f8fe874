# The fastest path that the data and the transform allow. Start-up says which that is.
path: auto                # auto; batched: torch operations only, as on a GPU; stock: see stock.yaml
batch_size: 128           # the global batch, however many devices share it
num_workers: auto         # threads or processes that prepare batches ahead; 0 prepares them inline, as auto may
shuffle: true
drop_last: false
balanced: false           # give every class an equal share of each epoch
views: null               # show each image in only this many augmented forms, in turn, so that features can be cached
pin_memory: true
prefetch_factor: 2        # jobs queued for each worker
persistent_workers: true  # workers, and what they have prepared, carry over into the next epoch
start_method: null        # fork, spawn or forkserver; null is the platform's own
resident: auto            # keep the images on the GPU; auto: when they fit
decode_on_device: false   # decode uncached JPEGs on a CUDA GPU, which gives slightly other pixels
