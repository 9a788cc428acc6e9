# ViGGO (Juraska et al. 2019, CC BY-SA 4.0), from a sentence about a video game to its meaning.
# docs/instruct.md gives the score and the time to expect.
name: viggo
task: instruct
data:
  train: viggo/train.csv
  validation: viggo/valid.csv
  test: viggo/test.csv
  text: ref
  target: mr
  max_eval_rows: 300
