defaults:
  - command
  - _self_
  - data: demo

format: null # coco, yolo, voc, cvat or label_studio
out: null # the output directory; null: a new one under outputs/
