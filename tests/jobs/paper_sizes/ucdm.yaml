data: builtin:digits
generator: null
size: 4
steps: 4
rounds: 2
batch_size: 2
baselines: []
augment: {shift: 1}
stand_in: {steps: 2, width: 8, images: 1600}
protocol: {mismatch: 0.3}
pairing: {levels: 2}
