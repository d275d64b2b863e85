"""Fitting a raw table with the defaults, and answering for one record."""

import numpy as np

import jitnet as jn

ROWS = 5000


class Tables:
    def setup(self) -> None:
        rng = np.random.default_rng(0)
        self.columns = {f"number {i}": rng.lognormal(size=ROWS) for i in range(10)}
        self.columns |= {f"text {i}": rng.choice(list("abcdefgh"), ROWS) for i in range(5)}
        self.y = np.sin(self.columns["number 0"]) + (self.columns["text 0"] == "a")
        self.record = {name: cells[0].item() for name, cells in self.columns.items()}
        self.model = jn.sklearn.TableRegressor(random_state=0).fit(self.columns, self.y)
        self.predictor = jn.Predictor(self.model.net_)
        self.predictor.predict(self.record)

    def time_fit(self) -> None:
        self.model.fit(self.columns, self.y)

    def time_record(self) -> None:
        self.predictor.predict(self.record)
