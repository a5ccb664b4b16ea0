# No label is read.
data: [tracks-builtin, tracks-mie, tracks-counts, showers-builtin, showers-mie, showers-counts]
preset: small
steps: 900
batch_tokens: 4096
validation_events: 600
micro_batch_tokens: 8192
