"""What every evaluation shares: a count of rows, and one report shown as text or HTML."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

from jitnet.support.terminal import html_table, text_table


class PrintedTable(NamedTuple):
    header: Sequence[object]
    rows: Sequence[Sequence[object]]


class Report(ABC):
    """Metrics over the `count` rows added so far."""

    count: int = 0

    def merge(self, other: "Report") -> None:
        """Count the rows of `other` too, an evaluation of the same kind and classes or columns."""
        if type(other) is not type(self):
            raise TypeError(f"Cannot merge a {type(other).__name__} into a {type(self).__name__}.")
        if other.count:
            self._merge(other)

    @abstractmethod
    def _merge(self, other: Any) -> None: ...

    @abstractmethod
    def _headline(self) -> str:
        """The main figures, on one line."""

    @abstractmethod
    def _details(self) -> Iterator[str | PrintedTable]:
        """Yield the sentences and tables under the headline."""

    def _require_rows(self) -> None:
        if not self.count:
            raise ValueError(f"This {type(self).__name__} has no rows yet; call add() first.")

    def _summary(self) -> str:
        if not self.count:
            return "no rows yet"
        return f"{self.count:,} {'row' if self.count == 1 else 'rows'}: {self._headline()}"

    def _parts(self) -> list[str | PrintedTable]:
        return [self._summary(), *(self._details() if self.count else [])]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}, {self._summary()}>"

    def __str__(self) -> str:
        return "\n\n".join(
            text_table(*part) if isinstance(part, PrintedTable) else part for part in self._parts()
        )

    def _repr_html_(self) -> str:
        body = "".join(
            html_table(*part) if isinstance(part, PrintedTable) else f"<p>{escape(part)}</p>"
            for part in self._parts()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
