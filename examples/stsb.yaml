# The STS Benchmark (Cer et al. 2017): two sentences and their similarity from 0 to 5, in CSV files without a header.
# docs/regress.md gives the score and the time to expect.
name: stsb
task: regress
data:
  train: stsb/train.csv
  validation: stsb/dev.csv
  test: stsb/test.csv
  text: 0
  text_pair: 1
model:
  name: sentence-transformers/all-MiniLM-L6-v2
