# What the default of `finetune --unlabeled` was chosen on. Its seed gives it events that no other study scores.
title: Ways to use unlabelled data
seed: 1
simulation: {kind: track}
labels: [9000]
unlabelled_events: 9000
test_events: 2500
steps: 300
batch_events: 32
training: {preset: tiny, validation_events: 200}
methods:
  - {name: Augmentation, augment: true}
  - {name: Matched noise, augment: true, unlabeled: true, finetune: {unlabeled_weight: 0}}
  - {name: Matched noise and the loss on data, augment: true, unlabeled: true, finetune: {unlabeled_weight: 1}}
  - {name: Pretrained and matched noise, augment: true, unlabeled: true, pretrain: {}, finetune: {unlabeled_weight: 0}}
shifts:
  - {name: Heavy noise, shift: {noise_hz: 2000, burst_hz: 100, time_smear_ns: 10}}
