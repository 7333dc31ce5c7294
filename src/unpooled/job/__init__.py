"""The validated job: what a user asks for, before any method has looked at it."""

from unpooled.job.loading import load_job, parse_job, validate
from unpooled.job.tables import Column, Data, Job, Model, PartyEntry, Section, Simulate, Training

__all__ = [
    "Column",
    "Data",
    "Job",
    "Model",
    "PartyEntry",
    "Section",
    "Simulate",
    "Training",
    "load_job",
    "parse_job",
    "validate",
]
