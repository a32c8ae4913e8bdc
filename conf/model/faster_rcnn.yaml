# A class-agnostic YOLO is the region proposal network; an RoI head classifies and refines its boxes.
defaults:
  - yolo

kind: faster_rcnn
shared_backbone: true # false gives the RoI head a separate backbone and neck
proposals: 1000 # the maximum per image
