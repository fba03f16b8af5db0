generator: {candidates: 12, circuits: 4, held_out: 1}
size: small
steps: 4
noisings: 2
sampling: {steps: 4}
samples: 1
spreading_steps: 20
refining_moves: 100
annealing_moves: 100
soft_annealing_moves: 100
