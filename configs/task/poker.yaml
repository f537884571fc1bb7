# @package _global_
defaults:
  - override /group: null
  - override /model: transformer

task:
  _target_: eqlayers.experiments.tasks.poker
  file: null  # a CSV file with the columns S1, C1, ..., S5, C5, label
  hands: 25000  # to deal, if there is no file
  val_fraction: 0.05
  test_fraction: 0.2
  seed: 0  # of the deal and the split

trainer:
  max_epochs: 40
