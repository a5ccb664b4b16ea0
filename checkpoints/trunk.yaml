# One long run on all three tasks, from which each shipped transformer takes a short last step.
data: [tracks-builtin, tracks-mie, tracks-counts, tracks-ftp, showers-builtin, showers-mie, showers-counts, showers-ftp,
  doubles-builtin, doubles-mie, doubles-ftp]
data_weights: [18, 21, 8, 14, 9, 4, 3, 9, 7, 2.5, 4.5]
pretrained: neptune-small
mode: full
task: trunk
targets:
  - {label: direction, head: direction}
  - {label: energy, log: true, weight: 0.2}
  - {label: deposited_energy, log: true, weight: 0.2}
  - {label: is_double_cascade, head: class, weight: 3}
steps: 6500
micro_batch_tokens: 8192
validation_events: 1000
calibration_events: 100
save_minutes: 3
