out: interrupted
lr: null
steps: null
epochs: 8
time: null
batch_size: 8
image_size: 96
seed: 0
weights: null
teacher: null
resume: null
validations: 4
patience: null
cuda_graphs: true
fixed_shapes: null
augment:
  canvas: null
  mosaic: 1.0
  zoom:
  - 0.5
  - 2.0
  focus: 0.0
  aim: null
  stretch: 0.1
  turn: 0
  flip: null
  saturation: 0.7
  brightness: 0.4
  tint: 0.08
  gamma: 0.0
  oversample: true
data:
  root: data
  unlabelled: null
  kaggle: null
  format: null
  images: null
  labels: null
  names: null
  partial: false
  rename: null
  drop: null
  parents: null
  val_share: 0.2
  split_seed: 0
anchors:
  spans:
  - 8
  - 16
  aspects:
  - - 1
    - 1
  - - 1
    - 2
  - - 2
    - 1
  scales:
  - 1
  clip: false
model:
  kind: yolo
  stem:
  - 8
  - 8
  stem_stride: 2
  widths:
  - 8
  blocks:
  - 1
  backbone: null
  backbone_span: 32
  features: null
  pretrained: true
  mix:
  - 8
  - 8
  predict:
  - 8
  head_norm: true
  matching: nearest
  loss: quality
  non_object: false
  fill: 114
  optimizer:
    muon: 40
    adamw: 12
    backbone: 0.3
    weight_decay: 0.1
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  log_every_n_steps: 50
