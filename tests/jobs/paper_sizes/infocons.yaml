data: builtin:planted
steps: 2
explain: 0
baselines: [cp]
model_args: {width: 4}
view: {points: 24}
classifier: {steps: 2}
deletion: {clouds: 4}
augmentation: {steps: 1, mixtures: 4}
refining_queries: 100
