# What pretraining is worth against the number of labels, in a quarter of an hour on one core. Give --out.
title: Label efficiency
simulation: {kind: track, max_energy: 1.0e+5}
labels: [1000, 10000, 100000]
unlabelled_events: 25000
pretraining_steps: 750
test_events: 2500
steps: 250
batch_events: 32
training: {preset: tiny, validation_events: 150}
methods:
  - {name: From scratch, augment: true}
  - {name: Pretrained, augment: true, pretrain: {}}
shifts:
  - {name: 600 Hz, shift: {noise_hz: 600}}
