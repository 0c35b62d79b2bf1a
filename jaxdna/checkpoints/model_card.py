"""The README of an exported folder."""

from collections.abc import Mapping
from typing import Any

import jaxdna
from jaxdna.checkpoints.torch_head import auto_class
from jaxdna.models.head import Head

_CARD = """\
---
library_name: transformers
pipeline_tag: {pipeline}
tags: [biology, dna, genomics]
---

# {title}

A masked DNA language model with {parameters:,} parameters in {dtype} and a context of
{max_position_embeddings:,} bases, exported by jaxdna {version}. It needs only torch and transformers
(4.57 or 5). This folder does not record the training data; add that, and a licence, before you share it.

```python
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

folder = "path/to/this/folder"
tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
batch = tokenizer(["ACGT<mask>GCA", "GATTACA"], padding=True, return_tensors="pt")

output = AutoModel.from_pretrained(folder, trust_remote_code=True)(**batch)
output.last_hidden_state                 # (batch, length, {hidden_size})
output.all_hidden_states["layer.0"]      # each layer's output

model = AutoModelForMaskedLM.from_pretrained(folder, trust_remote_code=True)
probabilities = model(**batch).logits[..., model.config.output_token_ids].softmax(-1)
```

Each base is one token, and no start or end token is added. The softmax covers the ids
{output_token_ids}. {head}

## Limits

It is not for clinical use. Base no medical, agricultural or biosecurity decision on it without experiments,
and design no sequence for synthesis with it without a biosafety review. Reference genomes over-represent
well-studied species.
"""


def model_card(title: str, parameters: int, settings: Mapping[str, Any], head: Head | None) -> str:
    pipeline, text = (
        "fill-mask",
        "`AutoModelForSequenceClassification` adds an untrained layer on the mean state.",
    )
    if head:
        pipeline = "token-classification" if head.config.task == "per-base" else "text-classification"
        text = (
            f"`{auto_class(head)}` loads it with its fine-tuned head, whose outputs `config.id2label` names."
        )
    return _CARD.format(
        title=title,
        parameters=parameters,
        version=jaxdna.__version__,
        pipeline=pipeline,
        head=text,
        **settings,
    )
