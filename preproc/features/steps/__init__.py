"""The steps of a feature, by their names in a recipe. docs/recipes.md has a row for each."""

from preproc.features.steps import conditions, ids, keyed, lists, numbers, operands, reading, reductions, time
from preproc.features.steps.base import Step

# fmt: off
STEPS: dict[str, type[Step]] = {step.name: step for step in (
    reading.Number, reading.Lower, time.Time,
    lists.Items, lists.Split, lists.Compact, lists.First, lists.Last, lists.Latest, lists.Pad, lists.Vector,
    reductions.Count, reductions.Sum, reductions.Mean, reductions.Min, reductions.Max,
    ids.Vocab, ids.Hash, ids.Buckets, ids.Quantiles,
    numbers.Fill, numbers.Clip, numbers.Logarithm, numbers.LogSquared,
    numbers.Scale, numbers.Standardize, numbers.MinMax,
    operands.Plus, operands.Minus, operands.Times, operands.Over, operands.Age, operands.LookUp,
    keyed.Past, keyed.Frequency, keyed.Target,
    conditions.AtLeast, conditions.OneOf,
)}
# fmt: on
