# The rows are model-written and model-labelled: good for trying textmill, not for measuring models.
# Each is a message to a shop, with none, one or several of five topics.
name: topics
data:
  train: topics.jsonl
  text: text
  label: labels
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  max_length: 64
train:
  epochs: 4
  batch_size: 16
  learning_rate: 2e-4
select:
  threshold: best_f1
