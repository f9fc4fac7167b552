"""Fine-tune a pretrained encoder under the Trainer. With `--dtype float16`, its weights turn NaN.

Needs `pip install transformers accelerate`, and downloads the model (90 MB) the first time.
"""

import argparse
import tempfile

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REVIEWS = {
    "A warm and clever film.": 1,
    "Two hours that I will never get back.": 0,
    "The cast is superb.": 1,
    "Dull from start to finish.": 0,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--eps", type=float, default=1e-8, help="Adam's epsilon")
options = parser.parse_args()

model = AutoModelForSequenceClassification.from_pretrained(MODEL, dtype=options.dtype)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
rows = [{**tokenizer(text), "label": label} for text, label in REVIEWS.items()]
with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(
        folder,
        max_steps=2,
        per_device_train_batch_size=2,
        optim="adamw_torch",
        adam_epsilon=options.eps,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    Trainer(model, settings, train_dataset=rows, processing_class=tokenizer).train()
