# The rows are made-up notes of a bicycle workshop, put together from model-written phrases: good for trying
# textmill, not for measuring models.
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
