# Every baseline under every kind of shift. The oracle and the pretrained methods train anew at each strength, so this
# takes days on a CPU: --dry_run counts the trainings. Give --out.
title: Directions under many shifts
task: direction
simulation: {kind: track, min_energy: 1.0e+2, max_energy: 1.0e+6, spectral_index: 1.0}
labels: [45000]
unlabelled_events: 45000
test_events: 5000
steps: 2000
batch_events: 128
training: {preset: tiny}
methods:
  - {name: Supervised}
  - {name: Cleaned, clean: true}
  - {name: Augmentation, augment: true}
  - {name: The paper's recipe, pretrain: {mask: {kind: temporal, ratio: 1.0}}}
  - {name: Pretrained and augmented, pretrain: {}, augment: true}
  - {name: Hex-CNN, finetune: {preset: hexcnn}}
  - {name: Line fit, fit: linefit}
  - {name: Oracle, oracle: true}
shifts:
  - {name: Poisson noise, vary: noise_hz, strengths: [0, 100, 600, 2000]}
  - {name: Bursts, vary: burst_hz, strengths: [0, 50, 200]}
  - {name: Afterpulses, vary: afterpulses, strengths: [0, 0.06, 0.2]}
  - {name: Coincident muons, vary: muon_share, strengths: [0, 0.1, 1]}
  - {name: Dead modules, vary: dead_modules, strengths: [0, 0.05, 0.2]}
  - {name: Efficiency, vary: medium.efficiency, strengths: [0.8, 1, 1.2]}
  - {name: Clock offsets, vary: clock_offset_ns, strengths: [0, 5, 20]}
  - {name: String positions, vary: string_offset_m, strengths: [0, 1, 3]}
  - {name: Scattering, vary: medium.scattering, strengths: [0.8, 1, 1.2]}
  - {name: Absorption, vary: medium.absorption, strengths: [0.8, 1, 1.2]}
  - {name: Hole ice, vary: medium.hole_ice, strengths: [0.5, 1, 1.5]}
  # The pulse modifications of section 7.3 of arXiv:2101.11589. Its noise rises by 200, 500 and 1000%.
  - {name: Brightest modules discarded, vary: drop_brightest, strengths: [0, 5, 10]}
  - {name: Random modules discarded, shift: {module_dropout: 0.1}}
  - {name: Smeared times, vary: time_smear_ns, strengths: [0, 5, 20]}
  - {name: Late first pulses, shift: {first_pulse_ns: 20}}
  - {name: More noise than simulated, baseline: {noise_hz: 500}, vary: noise_hz, strengths: [500, 1500, 3000, 5500]}
  - name: Several at once
    shift: {noise_hz: 300, burst_hz: 50, afterpulses: 0.06, muon_share: 0.1, dead_modules: 0.02, clock_offset_ns: 2}
    medium: {scattering: 1.2}
