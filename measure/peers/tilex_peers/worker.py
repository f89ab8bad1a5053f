"""Answers each line of JSON on standard input with one on standard output."""

import json
import os
import sys
import traceback
from pathlib import Path

from .case import Case, Json, Refusal
from .host import Host


class Worker:
    host: Host

    def answer(self, request: Json) -> Json:
        match request["do"]:
            case "build":
                return build(request["peer"], Case.read(request["case"]), Path(request["folder"]))
            case "share":
                self.host = Host(Case.read(request["case"]), request["path"], request["offsets"])
                return {}
            case "peer":
                return self.host.add_peer(request["peer"])
            case "library":
                path, symbol = request["path"], request["symbol"]
                return self.host.add_library(path, symbol, request["tilex"], request["dims"])
            case "run":
                return self.host.run(request["number"])
            case _:
                return self.host.time(request["number"], request["calls"], request["batches"])


def build(peer: str, case: Case, folder: Path) -> Json:
    if peer == "inductor":
        from . import inductor

        return inductor.build(case, folder)
    from . import schedules

    return schedules.build(case, folder)


def main() -> None:
    # Whatever a peer prints goes to the log, not among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = Worker()
    for line in sys.stdin:
        answer: Json
        try:
            answer = {"Ok": worker.answer(json.loads(line))}
        except Refusal as refusal:
            answer = {"Err": str(refusal)}
        except ImportError as error:
            answer = {"Err": f"the peers' environment is incomplete ({error}); run `make peers`"}
        except Exception:  # noqa: BLE001 - a peer may raise anything, and the user must see it.
            answer = {"Err": f"the peer failed:\n{traceback.format_exc(limit=-3)}"}
        print(json.dumps(answer), file=answers, flush=True)
