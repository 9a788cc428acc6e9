# The rows are model-written and model-labelled, from templates: good for trying textmill, not for measuring models.
name: assistant
task: intent-slot
data:
  train: assistant.jsonl
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  max_length: 64
train:
  epochs: 6
  batch_size: 16
  learning_rate: 3e-4
