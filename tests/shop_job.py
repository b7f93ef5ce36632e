"""A job with joins, pasts and statistics of tokens, on the generated shop."""

import yaml

import clickprep
from tests.recipe_reference import columns_of

RECIPE_TEXT = """
format: parquet
frequency_limit: 1
time: ts
tables:
  users: {path: users.csv, key: user_id}
  items: {path: items.csv, key: item_id}
labels: [click]
features:
  item_id: [vocab: items]
  brand: [from: items.brand, vocab]
  age: [from: users.age, standardize]
  clicked: [from: item_id, past: {by: user_id, where: {click: 1}}, last: 5, vocab: items]
  seen_brands: [from: items.brand, past: {by: user_id}, last: 3, vocab: brand]
  spent: [from: items.price, past: {by: user_id, within: 1d}, sum, standardize]
  item_rate: [from: click, past: {by: item_id, delay: 1h}, mean: {prior: 20}]
  device_rate: [from: device, target: {label: click}]
"""
RECIPE = yaml.safe_load(RECIPE_TEXT)
REQUEST = {"ts": "2026-04-01 12:00:00", "user_id": "u1", "item_id": "i2", "device": "phone"}


def write_shop(folder, rows=900):
    clickprep.synth(folder, format="shop", rows=rows, days=3, sync=False)
    return folder


def answer(dataset):
    transform = clickprep.load_transform(dataset)
    return columns_of(transform.encode(REQUEST), transform.schema)
