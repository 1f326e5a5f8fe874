defaults:
  - _self_
  - _shared/distill
  - transform: normalize
  - optimizer: sgd
  - scheduler: cosine
  - loss: cross_entropy
  - loader: default
  - model: convnet
  - strategy: auto
  - dataset: shapes
  - objective: classification
  - logger: null
  - experiment: null
  - debug: null

task: train              # train, resume, compare, evaluate, predict, export, check, audit, label, doctor or init
run: null                # the run folder that a task other than train works on
against: null            # compare: the run, sweep or folder of seeds that run= is measured against
input: null              # predict and label: an image, a folder of them or a pattern
output: null             # the file that predict, export, evaluate, compare, check or label writes, or the folder of an audit or a project
overwrite: false         # let that file replace an existing one, in this command only
trust: false             # open a run or a file that is not your own, although that runs code which it names
code: stored             # where your modules have changed since a run: stored takes its copy, current takes today's
weights: best            # best or last, for evaluate, predict and export
split: auto              # evaluate and audit: train, val or test; auto: test (not in audits), else val, else all
output_dir: null         # the new run's folder (hydra.run.dir sets it too); null makes one under outputs/
working_dir: null        # where your own _target_ modules are found; null is the current folder
name: null               # for the run's folder, tables and loggers; by default the experiment's
tags: []                 # words to find runs by; task=compare shows the runs that have them all
notes: null              # anything that you want to remember about the run
vars: {}                 # your own variables, for other keys to read as ${vars.NAME} or ${eval:${vars.NAME}*2}
trial: false             # use two batches of each split and no logger, and stay out of comparisons
seed: 0                  # weights, sample order and augmentation
tta: none                # average the logits over views wherever the model is scored: none, flip or flip_shift
metrics: {}              # named _target_s, such as torchmetrics.AUROC, scored on validation and test data
callbacks: {}            # named _target_s that give a trainer.Callback
logger: null             # logger=mlflow or logger=wandb, beside TensorBoard

train:
  epochs: 8
  max_steps: null        # stop after this many optimizer steps, if that comes first
  time_limit: null       # seconds for the whole command; the run takes the steps that fit, in place of epochs
  progressive_resize: null # shares of the image side, each for an equal part of the run, such as [0.75, 0.875, 1]
  accumulate: 1          # batches for each optimizer step
  clip_norm: null        # largest gradient norm
  clip_norm_type: 2      # 1 or 2
  precision: fp32        # fp32, bf16, fp16, or auto for the device's fastest, which the built-in models choose
  channels_last: auto    # auto: on for the built-in convolutional models
  split_batch: false     # on a CPU, run each half of a batch on its own threads; BatchNorm then sees one half
  compile: false         # torch.compile the training pass: true, or one of its modes
  threads: auto          # torch's CPU threads; auto: the cores this process may use
  deterministic: false   # repeat a GPU run exactly, or name the operation that cannot
  monitor: accuracy      # on validation data: accuracy, balanced_accuracy, macro_f1, loss, or one of metrics
  validate_every: 1      # epochs between validations; the last epoch always has one
  test: true             # score the test split at the end; false leaves it to task=evaluate
  patience: null         # stop after this many validations without a better monitor
  ema_decay: null        # evaluate and keep a moving average of the weights, such as 0.999
  checkpoint_every: null # steps between checkpoints, besides each epoch's end
  log_every: 50          # steps between points in TensorBoard
  profile: false         # write a torch.profiler trace of a few steps
  init_from: null        # start from the weights of an earlier run's folder, or of a .pt or .safetensors file
  cache_features: true   # where the front of the model is frozen and the views are fixed, run it once for each image
  fast_features: false   # on an x86 CPU, run that front packed and fused, and in int8 for a large training split
  head_penalty: null     # solve the last layer before the first step, with this L2 penalty; auto cross-validates it
  calibrate: true        # fit the confidences to held-out images

predict:
  top_k: 1               # also name the runners-up, to this rank
  probabilities: false   # add every class's probability
  embeddings: false      # add what the model's last layer is given
  unsure_below: null     # answer "unsure" under this confidence
  unfamiliar: false      # add how like the training images each is, and flag the unlike; also in an export

export:
  preprocess: false      # the graph takes 8-bit images of any size, and resizes and normalizes them itself
  int8: false            # quantize an ONNX file, and compare it with the float one on validation data
  int8_tolerance: 0.01   # the most validation score that this may cost; for an error, as a share of it
  landmarks: false       # export a head that holds the features of training photos, as model.landmarks gives

audit:
  backbone: auto         # the timm model whose features it compares, or run; auto: a frozen model=, else that of photos
  size: auto             # the side of the images for that model
  weights_file: null     # a local copy of its published weights
  test_labels: false     # question the test split's labels too

label:                   # task=label takes its model from the keys of audit
  file: null             # the .csv table of labels, which is made if it is missing
  count: 30              # photos on a screen, or in output
  port: 0                # of the page; 0 takes a free one

doctor:
  budget_seconds: 60     # how long task=doctor may take

sweep:
  objective: monitor     # rank jobs by train.monitor, or by throughput

hydra:
  job:
    name: trainer
  run:
    dir: ""              # anything else becomes output_dir
  sweep:
    dir: ""              # a sweep's folder; empty makes one under outputs/
    subdir: ""           # a job's folder in it; empty names it after its number and swept values
