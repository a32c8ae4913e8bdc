# @package _global_
defaults:
  - override /model: classic_yolo
  - override /anchors: rpn
  - _self_

image_size: [256, 192]
model:
  kind: faster_rcnn
  mix: [] # a linear layer predicts proposals from each cell's backbone features
  predict: []
  matching: overlap
  loss: smooth_l1
  shared_backbone: false
  proposals: 32
augment: { mosaic: 0, zoom: [1, 1], stretch: 0, saturation: 0, brightness: 0, tint: 0, oversample: false }
