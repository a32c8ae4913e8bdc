kind: yolo

# The ResNet backbone. Its first stage keeps the stem's resolution and each later stage halves it,
# down to the coarsest span. The last width and block count repeat as needed.
stem: [16, 32, 48] # output channels of the stem's 3x3 convolutions
stem_stride: 2
widths: [48, 96, 160, 192] # channels per stage
blocks: [1, 2, 2, 1] # residual blocks per stage

backbone: null # the name of a timm model that replaces the ResNet
backbone_span: 32 # the stride at which it is truncated; new stages produce the coarser spans
features: null # a timm DINOv2 model, whose frozen features are added to the backbone's
pretrained: true # published weights for backbone= and features=; without backbone=, the COCO model

mix: [32, 32] # channels of the neck (FPN) at each span: alternating 1x1 and 3x3 convolutions
predict: [32] # channels of the head at each span: 3x3 convolutions before the output layer
head_multipliers: [1, 2, 3] # scale those channels at span 8 (and finer), 16, 32...; the last repeats
head_norm: true # batch norm in neck and head

matching: nearest # label assignment; or centre (YOLOv3), best_shape (v2), cell (v1), overlap (RPN)
loss: quality # or classic, or smooth_l1 (classic, with Smooth L1 on the box deltas)
non_object: false # YOLO: a background class for negative anchors, which is never reported
fill: 114 # the grey level of letterbox padding

optimizer:
  muon: 40 # Muon's learning rate, as a multiple of lr
  adamw: 12 # AdamW's learning rate, as a multiple of lr
  backbone: 0.3 # the same for AdamW on a pretrained backbone; null: no separate group
  weight_decay: 0.1
