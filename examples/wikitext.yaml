# Adapts DistilBERT to WikiText-2 (Merity et al. 2016). It wants a GPU: for a first look on a
# laptop, add --set data.max_train_rows=300 --set data.max_eval_rows=60.
name: wikitext
task: masked-lm
data:
  train: wiki.valid.raw  # save both files beside this one; validation is a tenth of train
  test: wiki.test.raw
model:
  name: distilbert/distilbert-base-uncased
  max_length: 128
train:
  epochs: 3
  batch_size: 32
  learning_rate: 5e-5
