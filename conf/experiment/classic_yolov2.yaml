# @package _global_
defaults:
  - classic_yolov3
  - _self_

anchors: { spans: [32], aspects: [[1, 1], [1, 2], [2, 1]] }
model: { matching: best_shape, non_object: false }
