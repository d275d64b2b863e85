"""Metrics that accumulate over batches and equal scikit-learn's."""

from jitnet.evaluation.classifiers import Evaluation, MultiLabelEvaluation
from jitnet.evaluation.regression import RegressionEvaluation

__all__ = ["Evaluation", "MultiLabelEvaluation", "RegressionEvaluation"]
