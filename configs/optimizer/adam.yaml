_target_: torch.optim.Adam
lr: 0.003
