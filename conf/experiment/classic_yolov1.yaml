# @package _global_
defaults:
  - classic_yolov3
  - _self_

anchors: { spans: [32], aspects: [[1, 1]] }
model: { matching: cell, non_object: false }
