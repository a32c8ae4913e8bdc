defaults:
  - command
  - _self_

weights: null # a run directory, .safetensors, .ckpt or .onnx; null: the packaged face-mask model
host: 127.0.0.1 # 0.0.0.0 accepts other machines; the server has no authentication
port: 8000 # 0 selects a free port
threshold: null # the minimum score; null: the model's per-class thresholds
image_size: null # the network input size, a side or [width,height]; null: the model's
tile: false # tiled inference, for small objects in large images
classes: null # the class names to keep if a request names none; null: all
device: auto # or cpu, cuda, cuda:N, mps
max_body_mb: 20 # a larger body gets 413
max_megapixels: 50 # a larger image gets 413, before it is decoded
queue_size: 64 # requests that are waiting or running; further ones get 503
upload_timeout: 30 # seconds for a request's headers, and again for its body
