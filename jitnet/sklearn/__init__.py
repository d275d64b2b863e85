"""scikit-learn estimators: for a raw table with no tuning, and for one net that you specify."""

from jitnet.support.extras import require

require("sklearn", "sklearn")

from jitnet.sklearn.classifier import NetClassifier  # noqa: E402
from jitnet.sklearn.regressor import NetRegressor  # noqa: E402
from jitnet.sklearn.tables import TableClassifier, TableRegressor  # noqa: E402

__all__ = ["NetClassifier", "NetRegressor", "TableClassifier", "TableRegressor"]
