# The rows are model-written and model-labelled: good for trying textmill, not for measuring models.
name: sentiment
data:
  train: sentiment.csv
  text: text
  label: label
model:
  name: sentence-transformers/all-MiniLM-L6-v2
  max_length: 128
train:
  epochs: 4
  batch_size: 16
  learning_rate: 1e-4
