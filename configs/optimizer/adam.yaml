_target_: torch.optim.Adam
lr: 3.0e-3
