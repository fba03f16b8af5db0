env_args: {items: 10}
steps: 8
updates_per_iteration: 2
batch_size: 16
evaluations: 2
samples: 200
