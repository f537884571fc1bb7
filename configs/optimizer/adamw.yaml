_target_: torch.optim.AdamW
lr: 0.003
weight_decay: auto  # or a number; auto is 0.3, and beyond 1,000 training samples 0.3 * sqrt(1000 / samples)
