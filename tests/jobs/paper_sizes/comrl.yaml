env: ant_dir
env_args: {steps: 3}
train_tasks: [0, 10]
validation_tasks: [5]
test_tasks: [15]
encoder_hidden: [8]
hidden: [8]
encoder_context: 4
context: 4
batch_size: 4
explorer_batch_size: 4
encoder_steps: 2
steps: 8
updates_per_iteration: 2
evaluations: 2
evaluation_episodes: 1
generation: {episodes: 1, checkpoints: 2, steps: 4, hidden: [8], batch_size: 4, tasks: 0}
