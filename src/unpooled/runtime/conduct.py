"""Take the parties that are here through a job: prepare, train, score, and write the run."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from torch import nn

from unpooled.data.examples import Examples
from unpooled.errors import DataError, Diverged, Error, JobError
from unpooled.job import Job
from unpooled.methods import Method, Outcome, Task, arrange
from unpooled.methods.disclosures import thin_columns_warning, whole_guarantee
from unpooled.models.architecture import architecture_for
from unpooled.models.metrics import Metrics, measure
from unpooled.models.trained import Trained, outputs_of
from unpooled.net import Progress
from unpooled.runtime.folder import RunFolder, TranscriptFolder
from unpooled.runtime.listener import Listener
from unpooled.runtime.model_files import save_model, save_piece
from unpooled.runtime.owners import read_holdings, shared_test_rows
from unpooled.runtime.preparing import prepare, read_test
from unpooled.runtime.rehearsal import Rehearsal


def rehearse(
    job: Job,
    out: Path,
    listener: Listener | None = None,
    transcripts: Path | None = None,
    sources: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run every party here, and return the report. A bad job or file leaves nothing behind."""
    method = arrange(job)
    folder = RunFolder(out)
    copies = TranscriptFolder(transcripts, method.parties) if transcripts else None
    engine = Rehearsal(method.parties, transcripts)
    try:
        return _Run(method, engine, folder, listener or Listener(), sources or {}).complete()
    except (JobError, DataError):
        if copies:
            copies.discard()
        folder.discard()
        raise


class _Run:
    def __init__(
        self,
        method: Method,
        engine: Rehearsal,
        folder: RunFolder,
        listener: Listener,
        sources: Mapping[str, Any],
    ) -> None:
        self.started = time.perf_counter()
        self.method, self.job, self.engine = method, method.job, engine
        self.folder, self.listener = folder, listener
        self.notes = list(method.notes)
        for warning in method.warnings:
            listener.warn(warning)
        holdings = read_holdings(self.job, engine.hosted, sources, self.notes)
        self.prepared = prepare(method, engine, holdings, self.notes)
        if self.prepared.draft.thin_columns:
            method.warnings.append(f"In this job {thin_columns_warning(self.prepared.draft)}.")
            listener.warn(method.warnings[-1])
        self.test: Examples | None = None
        receives = not set(engine.hosted).isdisjoint(method.recipients)
        test_rows = shared_test_rows(self.job, engine.hosted, sources)
        if test_rows is not None and (receives or engine.mode == "rehearsal"):
            self.test = read_test(test_rows, self.prepared, self.job.data, self.notes)
        self.architecture = architecture_for(self.job, self.prepared.schema)
        self.notes = list(dict.fromkeys(self.notes))
        for note in self.notes:
            listener.note(note)
        self.steps = 0

    def complete(self) -> dict[str, Any]:
        prepared = self.prepared
        task = Task(
            self.architecture,
            self.architecture.build(self.job.training.seed),
            len(prepared.schema.features) or math.prod(prepared.schema.input_shape),
            prepared.total_rows,
            prepared.rows,
            prepared.examples,
            self._score,
        )
        self.engine.on_progress = self._on_progress
        self.folder.write_report(self._report("running"))
        try:
            outcome = self.method.train(self.engine, task)
            self.steps = outcome.steps
            metrics = self._score(outcome.module) if outcome.module else {}
            self._save(task, outcome)
        except BaseException as error:
            status = "diverged" if isinstance(error, Diverged) else "failed"
            reason = str(error) if isinstance(error, Error) else type(error).__name__
            self.folder.write_report(self._report(status, error=reason))
            raise
        report = self._report(
            "finished", metrics=metrics, dropped=outcome.dropped, settings=outcome.settings
        )
        self.folder.write_report(report)
        return report

    def _score(self, module: nn.Module) -> Metrics:
        if self.test is None:
            return {}
        outputs = outputs_of(module, self.test, self.architecture.objective.outputs)
        return measure(self.prepared.schema.label, outputs, self.test.labels())

    def _on_progress(self, progress: Progress) -> None:
        self.steps = progress.done
        if progress.figures:
            self.folder.log({"step": progress.done, **progress.figures})
        self.listener.progress(progress)

    def _save(self, task: Task, outcome: Outcome) -> None:
        module, prepared = outcome.module or task.module, self.prepared
        model = Trained(
            self.architecture, module, prepared.schema, self.job.data, prepared.conventions
        )
        if outcome.module:
            save_model(self.folder.path / "model", model)
        elif outcome.shares:
            save_piece(self.folder.path / "piece", model, outcome.sharing, outcome.shares)

    def _report(self, status: str, **results: Any) -> dict[str, Any]:
        method, meters = self.method, self.engine.meters.values()
        # An owner that also coordinates counts both roles in its "training" phase.
        phases = [meter.phases.get("training") or meter.usage("updating") for meter in meters]
        return {
            "format": 1,
            "status": status,
            "mode": self.engine.mode,
            "method": method.entry.name,
            "route": method.entry.route,
            "model": self.job.model.kind,
            "task": self.prepared.schema.label.task,
            "rows": self.prepared.total_rows,
            "steps": self.steps,
            "dropped": [],
            "metrics": {},
            "seconds": {
                "total": time.perf_counter() - self.started,
                "training": max(phase.seconds for phase in phases),
                "offline": 0.0,
            },
            "bytes": {
                "total": sum(meter.bytes for meter in meters),
                "training": sum(phase.bytes for phase in phases),
                "offline": 0,
            },
            "exchanges": max(phase.exchanges for phase in phases),
            "guarantee": msgspec.to_builtins(whole_guarantee(method, self.prepared.draft)),
            "promise": method.entry.guarantee,
            "roles": method.roles,
            "recipients": method.recipients,
            "warnings": method.warnings,
            "notes": self.notes,
            **results,
        }
