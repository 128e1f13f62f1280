"""The user's part of .ctg.toml, which an edit of that file can strengthen but not weaken. Pure."""

from pydantic import BaseModel

from ctgd.checks.project import CheckDefinition, Project
from ctgd.checks.wanted import digest


class Policy(BaseModel):
    required: dict[str, CheckDefinition] = {}
    gate: bool = False

    @classmethod
    def of(cls, project: Project) -> "Policy":
        return cls(
            required={n: check for n, check in project.checks.items() if check.required}, gate=bool(project.gate)
        )

    def _weaker(self, name: str, written: "Policy") -> str:
        old, new = self.required[name], written.required.get(name)
        if new is None:
            return "is no longer required"
        if new.argv != old.argv:
            return "has another command"
        if new.timeout > old.timeout:
            return "has a longer timeout"
        return "" if set(new.rewrites) <= set(old.rewrites) else "may rewrite more files"

    def weakenings(self, written: "Policy") -> list[str]:
        found = [f"the check `{name}` {how}" for name in self.required if (how := self._weaker(name, written))]
        return found + ["`gate` is no longer set"] * (self.gate and not written.gate)

    def after_seeing(self, written: "Policy") -> "Policy":
        kept = {name: check for name, check in self.required.items() if self._weaker(name, written)}
        return Policy(required=written.required | kept, gate=self.gate or written.gate)

    def change_digest(self, written: "Policy") -> str:
        """Names what a person is shown, so that they confirm that and nothing else."""
        return digest(self.model_dump(), written.model_dump())
