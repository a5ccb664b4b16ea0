data: [tracks-builtin, tracks-mie, tracks-counts, tracks-ftp, showers-builtin, showers-mie, showers-counts, showers-ftp]
data_weights: [13, 8, 4, 13, 23, 10, 6, 23]
pretrained: trunk
mode: full
task: energy
targets: [{label: energy, log: true}, {label: deposited_energy, log: true}]
steps: 600
learning_rate: 1.0e-3
calibration_events: 4000
micro_batch_tokens: 8192
validation_events: 600
