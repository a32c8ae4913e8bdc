# @package _global_
# Pretraining. data.root is all of COCO, or the corpus of recipes/coco/.
defaults:
  - override /model: yolo_stride8
  - _self_

image_size: 640
steps: 24000 # time= takes precedence
batch_size: 128 # per device
lr: 5e-4
model:
  pretrained: false
  optimizer: { weight_decay: 0.03 }
distillation: { weight: 6 }
augment:
  source_size: 448
  canvas: 320
  mosaic: 0.6
  zoom: [0.4, 1.7]
  aim: 0.4
  stretch: 0.2
  turn: 10
  flip: 0.5
  gamma: 0.3
  oversample: false
trainer: { benchmark: true }
