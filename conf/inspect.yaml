defaults:
  - command
  - _self_
  - data: demo
  - anchors: general

image_size: 416 # the input size at which anchor coverage is measured
out: null # the output directory; null: a new one under outputs/
