# @package _global_
# Trains a face-mask model. data.root= is the dataset that recipes/face_mask/ builds, and weights=
# is a run of experiment=coco_pretrain.
defaults:
  - override /anchors: face
  - _self_

image_size: 640
steps: 16000
batch_size: 80
lr: 3.5e-4
model:
  optimizer: { weight_decay: 0.02 }
augment:
  canvas: 416
  mosaic: 0.8
  zoom: [0.32, 1.33] # an image's longer side becomes 200 to 850 px
  focus: 0.35
  aim: 0.7
  stretch: 0.2
  turn: 40
  flip: 0.5
  tint: 0.12
  gamma: 0.5
  oversample: false # the dataset's composition already sets the sampling weights
trainer: { benchmark: true } # cuDNN autotuning is worth its startup time in a long run
