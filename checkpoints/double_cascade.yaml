data: [doubles-builtin, doubles-mie, doubles-ftp, showers-builtin, showers-mie, showers-counts, showers-ftp]
data_weights: [35, 13, 22, 10, 5, 5, 10]
pretrained: trunk
mode: full
task: double-cascade
steps: 600
learning_rate: 7.0e-4
micro_batch_tokens: 8192
validation_events: 600
