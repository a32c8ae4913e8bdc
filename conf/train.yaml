defaults:
  - command
  - _self_
  - data: demo
  - anchors: general
  - model: yolo
  - trainer: default
  - logger: tensorboard
  - callbacks: default
  - experiment: null

# A null for lr, steps, image_size, canvas, aim or flip is fitted to the dataset, and printed.
out: null # the run directory; null: a new one under outputs/
lr: null # the base learning rate; null: 1e-3 from random weights, and less from trained ones
steps: null # optimizer steps; null: 60 epochs, or more for a small dataset
epochs: null # in place of steps; 10 on the demo dataset
time: null # a time budget for the whole schedule, such as 10m, in place of steps
batch_size: 16 # per device
image_size: null # the network input size, such as 416 or [width,height]
seed: 0
weights: null # the initial model: a run directory, .safetensors, .ckpt, `packaged` or `coco`
teacher: null # the model that pseudo-labels data.unlabelled: a run, `coco` or hf:NAME
classes: null # with a teacher and no data.root: which of its classes to learn; null: all
resume: null # continue this run from its last checkpoint
validations: null # evenly spaced, at most one per epoch; null: 10, or 5 in a short run
patience: null # early stopping: epochs without a higher validation mAP50-95
cuda_graphs: true # replay the training step as a CUDA graph
fixed_shapes: null # pad every step to the same shapes, as CUDA graphs require; null: on a GPU

augment:
  canvas: null # the side of the training input; null: 288 to 416, or an explicit image_size
  source_size: null # the side that images are resized to before scale jitter; null: image_size
  mosaic: 1.0 # the probability of a four-image mosaic
  zoom: [0.5, 2.0] # the range of scale jitter
  focus: 0.0 # the probability that a mosaic tile is scaled to give one of its boxes a random size
  aim: null # the probability that a tile is cropped to show a box; null: 0.5 if images exceed canvas
  stretch: 0.1 # aspect ratio jitter: the maximum log-scale change of each axis
  turn: 0 # the maximum rotation, in degrees
  flip: null # the probability of a horizontal flip; null: 0.5, or 0 if classes differ by left and right
  saturation: 0.7 # colour jitter strengths from 0 to 1, like the next three
  brightness: 0.4
  tint: 0.08
  gamma: 0.0
  oversample: true # sample images with rare classes more often

distillation: # an auxiliary loss: the backbone regresses DINOv2's features
  weight: 0 # the loss weight; 0 disables it, and pretraining uses 6
  features: vit_small_patch14_dinov2.lvd142m
  channels: 192 # the number of principal components of the target features

hydra:
  output_subdir: .hydra
  callbacks:
    optuna_defaults: # makes hydra/sweeper=optuna maximise validation mAP50-95
      _target_: yolight.cli.sweeps.OptunaDefaults
