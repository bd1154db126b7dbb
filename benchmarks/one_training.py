"""One default training in a plain process, as in docs/trainers.md. Prints its AP on val.

python benchmarks/one_training.py FOLDER WIDTH HEIGHT EPOCHS SEED
"""

import json
import sys

from ablate_trainers.dense.trainer import DenseTrainer

from ablate import load_dataset
from ablate.inference.predict import predict_dataset
from ablate.inference.suppress import suppress_all
from ablate.metrics.matches import match
from ablate.protocol import Device, Handle, Job

width, height, epochs, seed = map(int, sys.argv[2:])
data, trainer, device = load_dataset(sys.argv[1]), DenseTrainer(), Device(threads=1)
train, val = data.split("train"), data.split("val")
recipe = trainer.resolve(trainer.recipe(input={"size": (width, height)}, train={"epochs": epochs}), train)
weights = trainer.train(Job(recipe=recipe, data=train, seed=seed, device=device), Handle())
candidates = predict_dataset(trainer.load(recipe, data.classes, weights, device), val, recipe.input, recipe.predict)
print(json.dumps(match(val, suppress_all(candidates, recipe.suppress), "ap").summary(["ap"])))
