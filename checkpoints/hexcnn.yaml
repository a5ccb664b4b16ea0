data: [showers-builtin, showers-mie, showers-counts, showers-ftp]
data_weights: [35, 12, 8, 45]
preset: hexcnn
task: cascade
epochs: 1.5
batch_tokens: 2048
validation_events: 600
calibration_events: 4000
