# The rows are model-written and model-labelled: good for trying textmill, not for measuring models.
name: correction
task: seq2seq
data:
  train: correction.csv
  text: source
  target: target
  prefix: "grammar: "
model:
  name: google-t5/t5-small
  max_length: 32
