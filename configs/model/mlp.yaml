_target_: eqlayers.experiments.networks.equivariant_mlp
hidden: [256, 256, 256]
activation: gelu
norm: null  # layer, rms or batch
dropout: 0.0
storage: coefficients  # or dense
