"""The accuracy of a linear classifier on an encoder's frozen embeddings, beside the same encoder with random weights.

    python benchmarks/linear_probe.py runs/pretrained train.parquet [test.parquet]

Without test data, the last fifth of the training data is scored. That is the figure to choose settings by.
"""

import sys
import tempfile

import numpy as np
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hf_d2v


def accuracy(predictor: hf_d2v.Predictor, sources: list[str]) -> float:
    corpora = [hf_d2v.load_corpus(source, modality=predictor.config.modality, labelled=True) for source in sources]
    inputs = (corpus.input(item) for corpus in corpora for item in corpus.items)
    features = np.array([result["embedding"] for _, result in predictor.predict(inputs)])
    labels = np.array([item.label for corpus in corpora for item in corpus.items])
    cut = len(corpora[0]) if corpora[1:] else len(labels) * 4 // 5
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)).fit(features[:cut], labels[:cut])
    return probe.score(features[cut:], labels[cut:])


def main() -> None:
    model, *sources = sys.argv[1:]
    trained = hf_d2v.Predictor(model)
    transformers.set_seed(42)
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoModel.from_config(trained.config).save_pretrained(folder)
        trained.inputs.processor.save_pretrained(folder)
        untrained = accuracy(hf_d2v.Predictor(folder), sources)
    print(f"random weights {untrained:.1%}, pretrained {accuracy(trained, sources):.1%}")


if __name__ == "__main__":
    main()
