# Arguments of Lightning's Trainer. Add any other with a plus sign: +trainer.limit_train_batches=10
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: auto # bf16-mixed if the device supports it, else 32-true
log_every_n_steps: 50
