data: [tracks-builtin, tracks-mie, tracks-counts, tracks-ftp, showers-builtin, showers-mie, showers-counts, showers-ftp,
  doubles-builtin, doubles-ftp]
data_weights: [18, 20, 8, 16, 11, 5, 3, 13, 3, 3]
pretrained: trunk
mode: full
task: direction
steps: 1000
learning_rate: 5.0e-4
calibration_events: 6000
micro_batch_tokens: 8192
validation_events: 600
