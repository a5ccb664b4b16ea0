# The paper's Tables 1b and 2b, and neptune's augmentation beside them, in minutes. Give --out.
title: The paper's study of double cascades, in small
task: double-cascade
simulation: {kind: double-cascade}
labels: [9000]
unlabelled_events: 9000
test_events: 4200
steps: 250
batch_events: 32
training: {preset: tiny, validation_events: 500}
methods:
  - {name: Supervised}
  - {name: Self-supervised, pretrain: {mask: {kind: spatio-temporal, ratio: 0.75}}}
  - {name: Augmentation, augment: true, only: ["Table 1: unmodelled noise"]}
shifts:
  - {name: "Table 1: unmodelled noise", shift: {noise_hz: 600, window: paper}}
  - name: "Table 2: a wrong noise rate"
    shift: {noise_hz: 600, window: paper}
    baseline: {noise_hz: 500, window: paper}
