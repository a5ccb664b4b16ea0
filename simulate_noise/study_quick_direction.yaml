# The paper's Tables 1a and 2a and its Figure 3, in minutes. Give --out.
title: The paper's study of directions, in small
simulation: {kind: track}
labels: [13500]
unlabelled_events: 9000
test_events: 2500
steps: 250
batch_events: 32
training: {preset: tiny, validation_events: 150}
methods:
  - {name: Supervised}
  - {name: Self-supervised, pretrain: {mask: {kind: temporal, ratio: 1.0}}}
shifts:
  - {name: "Table 1: unmodelled noise", shift: {noise_hz: 100, window: paper}}
  - name: "Table 2: a wrong noise rate"
    shift: {noise_hz: 600, window: paper}
    baseline: {noise_hz: 500, window: paper}
