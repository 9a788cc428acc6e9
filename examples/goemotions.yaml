# GoEmotions (Demszky et al. 2020): Reddit comments, each with one or more of 28 labels. It wants a GPU: for a first
# look on a laptop, add --set data.max_train_rows=2000 --set data.max_eval_rows=500.
# Put the authors' train.tsv, dev.tsv and test.tsv into a folder goemotions beside this file. They have no header:
# the text, the labels' numbers joined by commas, and the comment's id.
name: goemotions
task: classify
data:
  train: goemotions/train.tsv
  validation: goemotions/dev.tsv
  test: goemotions/test.tsv
  text: 0
  label: 1
  label_separator: ","
model:
  name: distilbert/distilbert-base-uncased
  max_length: 64
train:
  epochs: 4
  batch_size: 32
  learning_rate: 5e-5
select:
  threshold: best_f1
gate:
  metric: macro_f1
