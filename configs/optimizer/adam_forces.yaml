_target_: torch.optim.Adam
lr: 0.01
betas: [0.9, 0.99]  # the gradients of a force field shrink a thousandfold, which a short memory follows
