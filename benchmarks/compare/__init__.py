"""yolight against Ultralytics: training time, latency and `predict`."""
