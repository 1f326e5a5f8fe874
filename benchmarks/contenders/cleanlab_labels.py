"""cleanlab's ranking of labels, from five-fold logistic regression, at each of several settings.

It reads `features` and rows of `labels` from an .npz file, and writes settings × those rows × images to an .npy file.
"""

import sys

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale

STRENGTHS = (1e-4, 1e-3, 1e-2)
METHODS = ("self_confidence", "normalized_margin")


def doubts(features: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    models = (LogisticRegression(C=each, max_iter=1000) for each in STRENGTHS)
    chances = [cross_val_predict(model, features, labels, cv=folds, method="predict_proba") for model in models]
    return [1 - get_label_quality_scores(labels, each, method=method) for each in chances for method in METHODS]


if __name__ == "__main__":
    given = np.load(sys.argv[1])
    standardized = scale(given["features"])
    np.save(sys.argv[2], np.stack([doubts(standardized, labels) for labels in given["labels"]], 1))
