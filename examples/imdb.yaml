# Large Movie Review (Maas et al. 2011) with BERT-base. It wants a GPU: for a first look on a
# laptop, add --set data.max_train_rows=200 --set data.max_eval_rows=200.
name: imdb
task: classify
data:
  train: hf://stanfordnlp/imdb  # its own test split is used; validation is a tenth of train
  text: text
  label: label
model:
  name: google-bert/bert-base-uncased
  max_length: 512
train:
  epochs: 2
  batch_size: 16
  learning_rate: 3e-5
