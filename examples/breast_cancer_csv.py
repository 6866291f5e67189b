"""Writes the Breast Cancer Wisconsin (Diagnostic) data set, which scikit-learn ships, as a CSV.

The data is the work of William H. Wolberg, W. Nick Street and Olvi L. Mangasarian.

python examples/breast_cancer_csv.py cancer.csv
tfrl train --env_type=CsvClassification-v0 --env_kwargs='{"path": "cancer.csv"}'
"""

import csv
import sys

from sklearn.datasets import load_breast_cancer


def write(path):
    data = load_breast_cancer()
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*data.feature_names, "diagnosis"])
        for features, target in zip(data.data.tolist(), data.target, strict=True):
            writer.writerow([*features, data.target_names[target]])


if __name__ == "__main__":
    write(sys.argv[1])
