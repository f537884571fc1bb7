# Any other argument of Lightning's Trainer can be added: +trainer.accumulate_grad_batches=4
_target_: lightning.Trainer
accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true
max_epochs: 60
max_steps: -1
gradient_clip_val: 1.0
log_every_n_steps: 1
enable_progress_bar: true
enable_model_summary: false
