# nanoGPT's CPU recipe on tinyshakespeare (Shakespeare; compiled by Andrej Karpathy as char-rnn's input.txt).
# Save that file beside this one, or name it with --set data.train=FILE.
# On a GPU, leave out `model` and `train`: the defaults are a larger GPT.
name: shakespeare
task: causal-lm
data:
  train: input.txt
model:
  scratch: {n_layer: 4, n_head: 4, n_embd: 128, block_size: 64, dropout: 0}
train:
  batch_size: 12
  max_steps: 2000
  learning_rate: 1e-3
  warmup: 100
  decay: cosine
  floor: 0.1
  weight_decay: 0.1
  betas: [0.9, 0.99]
  eval_steps: 1000
