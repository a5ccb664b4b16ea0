# The shipped direction model under every kind of shift, with no training. Give --out.
title: neptune-small-direction under shifts
simulation: {kind: track}
test_events: 2500
methods:
  - {name: neptune-small-direction, checkpoints: [neptune-small-direction]}
  - {name: Line fit, fit: linefit}
shifts:
  - {name: Poisson noise, vary: noise_hz, strengths: [100, 600, 2000]}
  - {name: Bursts, shift: {burst_hz: 100}}
  - {name: Afterpulses, shift: {afterpulses: 0.06}}
  - {name: Coincident muons, shift: {muon_share: 0.1}}
  - {name: Dead strings, shift: {dead_strings: 0.05}}
  - {name: Efficiency, shift: {efficiency: 0.8, efficiency_spread: 0.1}}
  - {name: Clock offsets, shift: {clock_offset_ns: 5}}
  - {name: String positions, shift: {string_offset_m: 2}}
  - {name: Wrong ice, medium: {scattering: 1.2, absorption: 1.1, hole_ice: 0.5}}
  # The pulse modifications of section 7.3 of arXiv:2101.11589.
  - {name: Brightest modules discarded, shift: {drop_brightest: 5}}
  - {name: Random modules discarded, shift: {module_dropout: 0.1}}
  - {name: Smeared times, shift: {time_smear_ns: 20}}
  - {name: Late first pulses, shift: {first_pulse_ns: 20}}
