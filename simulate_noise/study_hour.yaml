# Every baseline under seven kinds of shift, in under an hour on one core. Give --out.
title: Directions under seven shifts
simulation: {kind: track}
labels: [13500]
unlabelled_events: 9000
test_events: 2500
steps: 250
batch_events: 32
training: {preset: tiny, validation_events: 150}
methods:
  # No shift here is noisier than augmentation covers, so --unlabeled would change nothing.
  - {name: Default, augment: true}
  - {name: Supervised}
  - {name: Cleaned, clean: true}
  - {name: The paper's recipe, pretrain: {mask: {kind: temporal, ratio: 1.0}}}
  - {name: Hex-CNN, augment: true, finetune: {preset: hexcnn}}
  - {name: Line fit, fit: linefit}
  - {name: Track fit, fit: track, only: [600 Hz, Wrong ice]}
  - {name: Oracle, oracle: true}
shifts:
  - {name: 100 Hz, shift: {noise_hz: 100, window: paper}}
  - {name: 600 Hz, shift: {noise_hz: 600}}
  - {name: Bursts and afterpulses, shift: {noise_hz: 300, burst_hz: 50, afterpulses: 0.06}}
  - {name: Coincident muons, shift: {muon_share: 0.1}}
  - name: Detector errors
    shift: {efficiency: 0.8, efficiency_spread: 0.1, dead_strings: 0.05, clock_offset_ns: 5, string_offset_m: 2}
  - {name: Wrong ice, medium: {scattering: 1.2, absorption: 1.1, hole_ice: 0.5}}
  - {name: Modified pulses, shift: {drop_brightest: 5, first_pulse_ns: 20, time_smear_ns: 20}}
