import os
from dataclasses import dataclass

from ctgapi.v1 import workspace_pb2 as api
from ctgd.panes.registry import Panes
from ctgd.rpc.boundary import Context, rpc
from ctgd.workspace.admission import Admission
from ctgd.workspace.fingerprint import Fingerprints


@dataclass(eq=False)
class WorkspaceService:
    panes: Panes
    admission: Admission
    fingerprints: Fingerprints

    @rpc
    async def ListClaims(self, request: api.ListClaimsRequest, context: Context) -> api.ListClaimsResponse:
        return api.ListClaimsResponse(claims=self.admission.describe())

    @rpc
    async def GetFingerprint(self, request: api.GetFingerprintRequest, context: Context) -> api.GetFingerprintResponse:
        top = self.panes.identify(request.caller).require_checkout().path
        snapshot = await self.fingerprints.take(top)
        return api.GetFingerprintResponse(
            fingerprint=snapshot.fingerprint, checkout=os.fsencode(top), file_count=snapshot.file_count
        )
