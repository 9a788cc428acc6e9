# The rows are model-written and model-labelled: good for trying textmill, not for measuring models.
# Each is a note from a depot, with its people, companies, cities and dates.
name: entities
task: ner
data:
  train: entities.conll
model:
  name: sentence-transformers/all-MiniLM-L6-v2
train:
  epochs: 5
