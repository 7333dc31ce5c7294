"""Take the parties that are here through a job: prepare, train, score, and write the run."""

import time
from pathlib import Path
from typing import Any

import msgspec
from torch import nn

from unpooled.data.examples import Examples
from unpooled.data.merging import Draft
from unpooled.errors import DataError, Diverged, Error, JobError, listing
from unpooled.job import Job
from unpooled.methods import Method, Outcome, Task, arrange
from unpooled.methods.disclosures import thin_columns_warning, whole_guarantee
from unpooled.models.metrics import Metrics, measure
from unpooled.models.trained import Trained, outputs_of
from unpooled.net import Progress
from unpooled.runtime.folder import RunFolder, TranscriptFolder
from unpooled.runtime.listener import Listener
from unpooled.runtime.model_files import save_model, save_piece
from unpooled.runtime.modelling import initial_model
from unpooled.runtime.owners import Inputs, read_holdings, shared_test_rows
from unpooled.runtime.preparing import prepare, read_test
from unpooled.runtime.rehearsal import Rehearsal
from unpooled.runtime.testing import score_at_owners


def rehearse(
    job: Job,
    out: Path,
    listener: Listener | None = None,
    transcripts: Path | None = None,
    inputs: Inputs | None = None,
) -> tuple[dict[str, Any], Trained | None]:
    """Run every party here. A bad job or file leaves nothing behind."""
    method = arrange(job)
    folder = RunFolder(out)
    copies = TranscriptFolder(transcripts, method.parties) if transcripts else None
    engine = Rehearsal(method.parties, transcripts)
    try:
        return _Run(method, engine, folder, listener or Listener(), inputs or Inputs()).complete()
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
        inputs: Inputs,
    ) -> None:
        self.started = time.perf_counter()
        self.method, self.job, self.engine = method, method.job, engine
        self.folder, self.listener = folder, listener
        self.notes = list(method.notes)
        self.invented = inputs.absent(self.job) if inputs.synthetic else []
        if self.invented:
            method.warnings.append(
                f"The rows of {listing(self.invented)} are invented, so this run tries the job out "
                "and its model and metrics mean nothing."
            )
        for warning in method.warnings:
            listener.warn(warning)
        self.prepared = prepare(method, engine, read_holdings(self.job, engine.hosted, inputs))
        agreed = self.prepared.agreed
        if isinstance(agreed, Draft) and agreed.thin_columns:
            method.warnings.append(f"In this job {thin_columns_warning(agreed)}.")
            listener.warn(method.warnings[-1])
        self.notes += self.prepared.notes
        self.test: Examples | None = None
        if not set(engine.hosted).isdisjoint(method.recipients):
            if (rows := shared_test_rows(self.job, engine.hosted, inputs)) is not None:
                self.test = read_test(rows, self.prepared, self.job.data, self.notes)
        elif self.job.data.test:
            self.notes.append("data.test is skipped: no recipient of the model is here.")
        self.architecture, self.module = initial_model(self.job, self.prepared, inputs)
        self.notes = list(dict.fromkeys(self.notes))
        for note in self.notes:
            listener.note(note)
        self.steps = 0

    def complete(self) -> tuple[dict[str, Any], Trained | None]:
        prepared = self.prepared
        task = Task(
            self.architecture,
            self.module,
            prepared.columns,
            prepared.total_rows,
            prepared.rows,
            prepared.examples,
            self._score,
            prepared.layout,
        )
        self.engine.on_progress = self._on_progress
        self.folder.write_report(self._report("running"))
        try:
            outcome = self.method.train(self.engine, task)
            self.steps = outcome.steps
            model = self._save(task, outcome)
            shared = {} if outcome.module is None else self._score(outcome.module)
            at_owners = score_at_owners(self.method, self.engine, prepared, task, outcome)
        except BaseException as error:
            status = "diverged" if isinstance(error, Diverged) else "failed"
            reason = str(error) if isinstance(error, Error) else type(error).__name__
            self.folder.write_report(self._report(status, error=reason))
            raise
        report = self._report(
            "finished",
            metrics=shared or at_owners,
            dropped=outcome.dropped,
            settings=outcome.settings,
            **({"owners_metrics": at_owners} if shared and at_owners else {}),
        )
        self.folder.write_report(report)
        return report, model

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

    def _save(self, task: Task, outcome: Outcome) -> Trained | None:
        module, prepared = task.module if outcome.module is None else outcome.module, self.prepared
        model = Trained(
            self.architecture, module, prepared.schema, self.job.data, prepared.conventions
        )
        if outcome.module is not None:
            save_model(self.folder.path / "model", model)
            return model
        if outcome.shares:
            save_piece(self.folder.path / "piece", model, outcome.sharing, outcome.shares)
        return None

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
            "guarantee": msgspec.to_builtins(whole_guarantee(method, self.prepared.agreed)),
            "promise": method.entry.guarantee,
            "roles": method.roles,
            "recipients": method.recipients,
            "synthetic": self.invented,
            "warnings": method.warnings,
            "notes": self.notes,
            **results,
        }
