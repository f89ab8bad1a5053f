"""Where each line of a gathered source stands in the user's own files."""

import re
from typing import NamedTuple


class Piece(NamedTuple):
    """One function's lines."""

    lines: range
    file: str
    # What to add to a line and to a column to get those in `file`.
    line_shift: int
    indent: int


class Origins(NamedTuple):
    # What messages call the gathered source.
    file: str = ""
    pieces: tuple[Piece, ...] = ()

    def relocate(self, message: str) -> str:
        """Makes each excerpt in a diagnostic point into the file that it came from."""
        if not self.pieces:
            return message
        place = rf"(?m)^ *(-->|:::) {re.escape(self.file)}:(\d+):(\d+)$((?:\n *\d* \|.*)*)"
        return re.sub(place, self._excerpt, message)

    def _excerpt(self, match: re.Match[str]) -> str:
        line, column = int(match[2]), int(match[3])
        piece = next((piece for piece in self.pieces if line in piece.lines), None)
        if piece is None:
            return match[0]
        number = str(line + piece.line_shift)
        blank = " " * len(number)
        rows = [f"{blank}{match[1]} {piece.file}:{number}:{column + piece.indent}"]
        for row in match[4].split("\n")[1:]:
            gutter, _, text = row.partition("|")
            rows.append(f"{number if gutter.strip() else blank} |{text}")
        return "\n".join(rows)
