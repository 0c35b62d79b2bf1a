"""PyTorch at its best: the parts that we are measured against, and whole models made of them."""

import torch

# Past this many shapes of one function, torch.compile would fall back on eager mode.
torch._dynamo.config.recompile_limit = 64
# On a GPU our routers multiply in parts of bfloat16. TF32 is the nearest here, and a little coarser.
torch.backends.cuda.matmul.allow_tf32 = torch.cuda.is_available()
