# The text is a made-up harbour log, put together from model-written phrases: good for trying textmill, not for
# measuring models.
name: characters
task: causal-lm
data:
  train: characters.txt
  test_share: 0.1
model:
  scratch: {n_layer: 2, n_head: 4, n_embd: 64, block_size: 64, dropout: 0}
train:
  batch_size: 16
  max_steps: 600
  learning_rate: 5e-3
  eval_steps: 200
