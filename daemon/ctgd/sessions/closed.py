"""Keeping the file current from which a hook learns, with no daemon, which checkouts are gated or held."""

import logging
import os
from dataclasses import dataclass, field

from ctgapi import guarded
from ctgapi.home import Home
from ctgd.sessions.registry import Sessions
from ctgd.workspace.admission import Admission

log = logging.getLogger(__name__)


@dataclass
class ClosedCheckouts:
    home: Home
    admission: Admission
    sessions: Sessions
    always_gated: set[str]
    _saved: dict[str, str] | None = field(default=None, init=False)

    def refresh(self) -> None:
        """Call it in the step that makes a change, so that the file is never behind the work."""
        bound = (s for s in self.sessions.live.values() if s.checkout and (s.delivery_id or s.HasField("budget")))
        reasons = dict.fromkeys([*self.always_gated, *(os.fsdecode(s.checkout) for s in bound)], "gated by a plan")
        for claim in self.admission.queue.values():
            if claim.exclusive and claim.state != "waiting":
                reasons |= {checkout.path: f"held by {claim.label}" for checkout in claim.checkouts}
        # A shell can reach its session's checkout from wherever it has gone.
        for session in self.sessions.live.values():
            if why := reasons.get(top := os.fsdecode(session.checkout)):
                reasons[guarded.of_conversation(session.conversation)] = f"{top} is {why}"
        if reasons != self._saved:
            try:
                guarded.save(self.home, reasons)
                self._saved = reasons
            except OSError as error:
                log.warning("cannot record which checkouts are closed: %s", error)
