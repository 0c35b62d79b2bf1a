"""What someone without jaxdna does with exported folders: `python colleague.py FOLDER...`.

Each folder's `expected.npz` holds JAX's results for its `texts`.
"""

import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["jaxdna", "jaxdna_kernels", "jax", "flax"]))

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from transformers import (  # noqa: E402
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)


def load(auto_class, folder, **options):
    return auto_class.from_pretrained(folder, trust_remote_code=True, **options)


@torch.no_grad()
def largest_difference(folder, expected):
    tokenizer, texts = load(AutoTokenizer, folder), expected["texts"].tolist()
    model, bare, largest = load(AutoModelForMaskedLM, folder), load(AutoModel, folder), 0
    for side in ("left", "right"):
        batch = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
        valid, states = batch["attention_mask"].bool(), bare(**batch)
        largest = max(largest, abs(model(**batch).logits[valid].numpy() - expected["logits"]).max())
        found = {"hidden": states.last_hidden_state, **states.all_hidden_states}
        assert found.keys() == expected.keys() - {"texts", "logits"}
        for name, state in found.items():
            np.testing.assert_allclose(state[valid], expected[name], atol=1e-4, rtol=1e-4, err_msg=name)
    return largest


def train(model, rows, collator, folder):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=6,
        learning_rate=3e-3,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    model.gradient_checkpointing_enable()
    trainer = transformers.Trainer(model, arguments, collator, rows, rows)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before
    trainer.save_model()


def use(folder):
    expected = dict(np.load(folder / "expected.npz"))
    difference = largest_difference(folder, expected)
    print(f"transformers {transformers.__version__}, {folder.name}: logits within {difference:.2g}")
    assert difference < 1e-4

    tokenizer = load(AutoTokenizer, folder)
    for saved in (load(AutoModelForMaskedLM, folder), tokenizer):
        saved.save_pretrained(f"{folder}-saved")
    assert largest_difference(f"{folder}-saved", expected) == difference

    rows = [tokenizer(text) for text in ("AAAAAGAAAAAA", "CCTCCCC", "AAAAAAA", "CCCCCCCCCG")]
    batch = tokenizer.pad(rows, return_tensors="pt")
    halved = load(AutoModelForMaskedLM, folder, dtype=torch.bfloat16)
    assert halved(**batch).logits.isfinite().all()
    assert all(buffer.dtype == torch.float32 for buffer in halved.buffers())

    masked = [{**row, "labels": row["input_ids"]} for row in rows]
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    model = load(AutoModelForMaskedLM, folder)
    train(model, masked, collator, f"{folder}-trained")
    np.save(f"{folder}-trained/logits.npy", model.eval()(batch["input_ids"][:1]).logits[0].detach())

    labelled = [{**row, "label": i % 2} for i, row in enumerate(rows)]
    model = load(AutoModelForSequenceClassification, folder, num_labels=3)
    assert 0 < model.classifier.weight.abs().max() < 1
    train(model, labelled, transformers.DataCollatorWithPadding(tokenizer), f"{folder}-classifier")
    again = load(AutoModelForSequenceClassification, f"{folder}-classifier")
    torch.testing.assert_close(again(**batch).logits, model.eval()(**batch).logits)


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.set_seed(0)
    for name in sys.argv[1:]:
        use(Path(name))
