# JFLEG (Napoles et al. 2017, CC BY-NC-SA 4.0): learners' sentences with four corrections each, from
# https://github.com/keisks/jfleg. It has no training set, so dev trains and a tenth of dev validates.
# docs/seq2seq.md gives the score and the time to expect.
name: jfleg
task: seq2seq
data:
  train: jfleg/dev/dev.*  # dev.src, and dev.ref0 to dev.ref3
  test: jfleg/test/test.*
  prefix: "grammar: "
model:
  name: google-t5/t5-small
  max_length: 128
  max_new_tokens: 128
train:
  epochs: 1
  batch_size: 16
  learning_rate: 5e-4
