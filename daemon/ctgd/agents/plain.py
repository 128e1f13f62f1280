"""Any other command: the prompt goes to its stdin, and its stdout is the answer."""

import os

from ctgd.agents.adapter import Adapter, Job, Launch
from ctgd.keeper.files import STDIN

ANSWER_FILE = "answer"


class Plain(Adapter):
    name = "a configured agent"
    streams_events = False
    counts_tokens_live = False

    def confines_reader(self, job: Job) -> bool:
        return False

    def launch(self, job: Job) -> Launch:
        for kind in ("extensions", "skills", "mcps"):
            if getattr(job.role, kind):
                raise self.cannot(job, f"it cannot be given {kind}")
        environment = {"CTG_ROLE": job.role.name, "CTG_TOOLS": ",".join(job.tools)}
        environment |= {"CTG_MODEL": job.model, "CTG_THINKING": job.thinking}
        before = self._earlier_exchange(job) if job.resume else job.role.prompt
        return Launch(job.program, f"{before}\n\n{job.prompt}", environment, conversation=job.directory)

    def _earlier_exchange(self, job: Job) -> str:
        """It keeps no conversation of its own, so it is told the whole of it again."""

        def saved(name: str) -> str:
            with open(os.path.join(job.resume, name), encoding="utf-8", errors="replace") as file:
                return file.read()

        try:
            return f"{saved(STDIN)}\n\n# Your answer\n\n{saved(ANSWER_FILE)}"
        except OSError:
            raise self.cannot(job, "the conversation to continue has been trimmed") from None
