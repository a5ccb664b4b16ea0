# The masking schemes under the paper's unmodelled noise, without augmentation, in minutes. Give --out.
title: Masking schemes
simulation: {kind: track}
labels: [13500]
unlabelled_events: 9000
test_events: 2500
steps: 250
batch_events: 32
training: {preset: tiny, validation_events: 150}
methods:
  - {name: Supervised}
  - {name: Temporal 1.0, pretrain: {mask: {kind: temporal, ratio: 1.0}}}
  - {name: Spatial 0.75, pretrain: {mask: {kind: spatial, ratio: 0.75}}}
  - {name: Spatio-temporal 0.75, pretrain: {mask: {kind: spatio-temporal, ratio: 0.75}}}
  - {name: Points left out, pretrain: {}}
shifts:
  - {name: 100 Hz, shift: {noise_hz: 100, window: paper}}
