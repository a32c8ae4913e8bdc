# The backbone and head of zkweb's YOLOv3 tutorial.
defaults:
  - yolo

stem: [4]
stem_stride: 1
widths: [16, 32, 64, 128, 256]
blocks: [2]
mix: [256, 512, 256]
predict: [512, 256]
head_norm: false
matching: centre
loss: classic
fill: 0
optimizer:
  muon: 5 # without batch norm in the head, a higher learning rate diverges
  adamw: 1
