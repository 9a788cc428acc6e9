# The rows are model-written and model-labelled: good for trying textmill, not for measuring models.
# Each is a message to a warehouse, which the assistant turns into JSON.
name: orders
task: instruct
data:
  train: orders.jsonl
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
train:
  epochs: 3
