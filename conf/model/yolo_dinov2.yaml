# For small datasets: the default YOLO, plus the frozen features of DINOv2-S.
defaults:
  - yolo

features: vit_small_patch14_dinov2.lvd142m
mix: [64, 64]
predict: [64]
