_target_: eqlayers.experiments.networks.cnn
widths: [32, 64, 128]  # channels, rounded up to whole regular fields; the image is halved for each
depth: 2  # convolutions for each width
kernel_size: 3
head: 256  # hidden features of the readout
storage: coefficients  # or dense
