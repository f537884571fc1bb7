_target_: torch.optim.AdamW
lr: 0.01
weight_decay: 0.1
