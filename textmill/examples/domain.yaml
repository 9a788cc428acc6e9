# The rows are model-written notes of a made-up bicycle workshop: good for trying textmill, not for measuring models.
name: domain
task: masked-lm
data:
  train: domain.txt
model:
  name: distilbert/distilbert-base-uncased
  max_length: 64
train:
  epochs: 2
  batch_size: 16
  learning_rate: 1e-4
