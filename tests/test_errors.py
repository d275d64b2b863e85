import pickle

from jitnet.errors import DivergenceError, FormatError


def test_errors_cross_process_boundaries():
    error = pickle.loads(pickle.dumps(DivergenceError("the loss is NaN", step=7)))
    assert isinstance(error, ArithmeticError)
    assert (str(error), error.step) == ("the loss is NaN", 7)
    assert isinstance(pickle.loads(pickle.dumps(FormatError("bad"))), ValueError)
