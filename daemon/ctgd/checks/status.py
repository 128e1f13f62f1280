"""A checkout at a glance."""

import os

from ctgapi.errors import wire_text
from ctgapi.v1.checks_pb2 import CheckStatus, DraftProjectResponse, GetStatusResponse
from ctgd.checks import draft, verdict
from ctgd.checks.project import load_project
from ctgd.checks.records import CheckRecords
from ctgd.checks.wanted import Wanted
from ctgd.config import ConfigFile
from ctgd.panes.caller import Caller
from ctgd.panes.launchers import proof_mode
from ctgd.panes.registry import Panes
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import PROJECT_FILE, Checkout
from ctgd.workspace.fingerprint import Fingerprints


class Overview:
    def __init__(
        self, panes: Panes, admission: Admission, fingerprints: Fingerprints, records: CheckRecords, config: ConfigFile
    ) -> None:
        self._panes, self._admission, self._fingerprints = panes, admission, fingerprints
        self._records, self._config = records, config

    async def status(self, caller: Caller) -> GetStatusResponse:
        status = GetStatusResponse()
        if checkout := caller.checkout:
            status.checkout = os.fsencode(checkout.path)
            status.fingerprint = (await self._fingerprints.take(checkout.path)).fingerprint
            status.checks.extend(await self.checks(checkout, status.fingerprint))
            status.claims.extend(self._admission.describe(checkout))
        else:
            status.notes.append(wire_text(f"{caller.directory} is not a checkout: commands here run unlocked"))
        claimants = {claim.id for claim in status.claims}
        for live in self._panes.live.values():
            if live.record.checkout == status.checkout or live.id in claimants:
                status.panes.append(self._panes.view(live.record))
        if proof_mode(self._config.read().proof) == "scan":
            status.notes.append("termination is proved by scanning, which is best effort; see `ctg doctor`")
        status.notes.extend(self._config.worker_faults())
        return status

    async def checks(self, checkout: Checkout, fingerprint: str = "") -> list[CheckStatus]:
        fingerprint = fingerprint or (await self._fingerprints.take(checkout.path)).fingerprint
        defined = load_project(checkout.path).checks
        checks = [Wanted.named(name, definition, checkout).unfinished() for name, definition in defined.items()]
        statuses = []
        for check in checks + await self._records.recent_ad_hoc(os.fsencode(checkout.path)):
            run = await self._records.deciding(check, fingerprint)
            freshness = verdict.freshness(run, fingerprint, check.definition_digest)
            statuses.append(CheckStatus(name=check.name, freshness=freshness, run=run))
        return statuses


def draft_project(checkout: Checkout) -> DraftProjectResponse:
    path = os.fsencode(os.path.join(checkout.path, PROJECT_FILE))
    if os.path.lexists(path):
        return DraftProjectResponse(path=path, exists=True, check_names=load_project(checkout.path).checks)
    checks = draft.usual_checks(checkout.path)
    return DraftProjectResponse(path=path, text=draft.draft_text(checks), check_names=checks)
