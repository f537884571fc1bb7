_target_: eqlayers.experiments.networks.SetTransformer
copies: 8  # of the group's standard representation in each token; a multiple of num_heads
scalars: 32  # a multiple of num_heads
num_layers: 2
num_heads: 4
dim_feedforward: 128
dropout: 0.0
activation: gelu
norm_first: true
storage: coefficients  # or dense
