# @package _global_
defaults:
  - override /group: c8
  - override /model: cnn

task:
  _target_: eqlayers.experiments.tasks.images
  group: ${group}
  file: null  # an .npz file with the arrays `images` and `labels`
  rotate: false  # turn each image by a random angle, once; augmentation then turns by any angle too
  count: 1000  # small images to draw, if there is no file
  val_fraction: 0.1
  test_fraction: 0.2
  seed: 0  # of the drawing, the angles and the split

augment: true
batch_size: 32
min_steps_per_epoch: 20
optimizer:
  lr: ${oc.select:image_lr,0.01}
trainer:
  max_epochs: 40
