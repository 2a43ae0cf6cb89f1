"""Loads a model on this Python's processor, and prints the logprobs of some passes as JSON.

    python pass_elsewhere.py MODEL DRAFTING_ADAPTER CACHE_FOLDER

It needs only numpy, llvmlite, safetensors and tokenizers, so that it can run under an emulator.
"""

import json
import sys
from pathlib import Path

from midspan.engine.models.causal_adapter import Adapters, CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.causal_runner import CausalRunner, Query, masks
from midspan.engine.runner.native import NativeBackend
from midspan.engine.runner.steps import Meter, run_alone


def results(model, adapter, cache):
    checkpoint = Checkpoint(model.name, model)
    adapters = Adapters(CausalAdapter.read(adapter, checkpoint))
    backend = NativeBackend(checkpoint, adapters, 256, cache, lambda: 2)
    runner, predictions = CausalRunner(backend, 64), []
    for rows in range(1, 8):  # Each size of tile has its own code.
        queries = [Query((40 + rows,) * (count + 1)) for count in range(rows)]
        predictions += run_alone(runner.predict(Meter(), tuple(range(50, 140)), queries))
    predictions += run_alone(runner.predict(Meter(), (50,), [Query(masks(2))]))
    return {"target": backend.target.name, "logprobs": [one.logprobs for one in predictions]}


if __name__ == "__main__":
    print(json.dumps(results(*map(Path, sys.argv[1:]))))
