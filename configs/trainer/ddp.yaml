# Two processes. Add trainer.accelerator=cuda for two GPUs.
defaults:
  - cpu
  - _self_

strategy: ddp
devices: 2
