# WNUT-17 (Derczynski et al. 2017, CC BY 4.0): rare and emerging entities in social media, from
# https://github.com/leondz/emerging_entities_17. docs/ner.md gives the score and the time to expect.
name: wnut17
task: ner
data:
  train: wnut17/train.conll
  validation: wnut17/dev.conll
  test: wnut17/test.conll
