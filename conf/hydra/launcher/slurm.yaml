# A SLURM job array, with a task for each job. Needs the submitit extra.
defaults:
  - submitit_slurm

partition: null
gpus_per_node: 1         # for more, add strategy=ddp
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
signal_delay_s: 120      # how long before the limit a job saves a checkpoint and queues again
max_num_timeout: 20      # how often it may do that; pre-emptions do not count
array_parallelism: 16    # jobs at a time
