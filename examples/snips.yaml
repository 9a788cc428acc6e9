# SNIPS (Coucke et al. 2018) with DistilBERT. It expects the usual train, dev and test folders,
# each with seq.in, seq.out and label, in a folder called snips beside this file.
name: snips
task: intent-slot
data:
  train: snips/train
  validation: snips/dev
  test: snips/test
model:
  name: distilbert/distilbert-base-uncased
  max_length: 64
train:
  epochs: 2
  batch_size: 32
  learning_rate: 1.5e-4
  word_weight: 2  # slots take longer to learn than intents
