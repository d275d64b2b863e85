"""Metrics that accumulate over batches and equal scikit-learn's."""

from jitnet.evaluation.multiclass import Evaluation
from jitnet.evaluation.multilabel import MultiLabelEvaluation
from jitnet.evaluation.regression import RegressionEvaluation

__all__ = ["Evaluation", "MultiLabelEvaluation", "RegressionEvaluation"]
