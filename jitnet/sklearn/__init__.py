"""scikit-learn estimators that take the place of `MLPClassifier` and `MLPRegressor`."""

from jitnet.support.extras import require

require("sklearn", "sklearn")

from jitnet.sklearn.classifier import NetClassifier  # noqa: E402
from jitnet.sklearn.regressor import NetRegressor  # noqa: E402

__all__ = ["NetClassifier", "NetRegressor"]
