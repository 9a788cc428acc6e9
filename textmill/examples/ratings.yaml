# The rows are model-written and model-labelled: good for trying textmill, not for measuring models.
# Each is a product review, with a score from 0 to 10.
name: ratings
task: regress
data:
  train: ratings.csv
model:
  name: sentence-transformers/all-MiniLM-L6-v2
train:
  epochs: 6
