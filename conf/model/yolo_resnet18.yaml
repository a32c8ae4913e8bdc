# An ImageNet ResNet-18 up to its third stage. Set backbone= for any other timm model.
defaults:
  - yolo

backbone: resnet18.a1_in1k
backbone_span: 16
mix: [64, 64]
predict: [64]
