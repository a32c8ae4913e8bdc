# @package _global_
defaults:
  - override /model: classic_yolo
  - override /anchors: classic_face
  - _self_

image_size: 256
model:
  non_object: true
augment: { mosaic: 0, zoom: [1, 1], stretch: 0, saturation: 0, brightness: 0, tint: 0, oversample: false }
