"""The Triton kernels. Importing this needs Triton; calling them needs a card or its interpreter.

This folder has no `__init__.py` on purpose: a namespace package can never hide the real `triton`.
"""

from midspan.kernels.reference import Kernels
from midspan.kernels.triton.project import project
from midspan.kernels.triton.rotate_to_slots import rotate_to_slots
from midspan.kernels.triton.top_logprobs import top_logprobs
from midspan.kernels.triton.tree_attention import tree_attention

TRITON = Kernels(project, rotate_to_slots, tree_attention, top_logprobs)
