# Pretraining on noisy data beside augmentation, with no noise in the simulation. 20 minutes on one core. Give --out.
title: What pretraining on data gives
simulation: {kind: track}
labels: [13500]
unlabelled_events: 20000
test_events: 4000
steps: 400
pretraining_steps: 1200
batch_events: 32
training: {preset: tiny, validation_events: 300}
methods:
  - {name: Supervised}
  - {name: Pretrained on data, pretrain: {}}
  - {name: Augmentation, augment: true}
shifts:
  - {name: 100 Hz, shift: {noise_hz: 100}}
  - {name: 600 Hz, shift: {noise_hz: 600}}
