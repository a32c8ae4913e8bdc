lr: 0.001
epochs: 80
time: null
batch_size: 8
image_size: 96
seed: 0
weights: null
resume: null
validations: 4
patience: null
cuda_graphs: true
augment:
  mosaic: 1.0
  zoom:
  - 0.5
  - 2.0
  focus: 0.0
  stretch: 0.1
  turn: 0
  flip: 0.5
  saturation: 0.7
  brightness: 0.4
  tint: 0.08
  gamma: 0.0
  oversample: true
data:
  root: data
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
    weight_decay: 0.1
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto
  log_every_n_steps: 50
