"""The model that a run starts from."""

from torch import nn

from unpooled.job import Job
from unpooled.models import own_module, program
from unpooled.models.architecture import Architecture, built_in, objective_for
from unpooled.runtime.owners import Inputs
from unpooled.runtime.preparing import Prepared


def initial_model(job: Job, prepared: Prepared, inputs: Inputs) -> tuple[Architecture, nn.Module]:
    shape, label, seed = prepared.input_shape, prepared.schema.label, job.training.seed
    if job.model.kind != "torch":
        architecture = built_in(job, label, shape)
        return architecture, architecture.build(seed)
    given = inputs.module
    if given is None:
        assert job.model.source is not None
        code = job.model.read_source() if inputs.source_code is None else inputs.source_code
        given = own_module.build_from(job.model.source, code, shape, label, seed)
    module, outputs = own_module.fitted_copy(given, shape, label)
    objective = objective_for(job, label, outputs)
    return Architecture("torch", shape, (), objective, program.capture(module, shape)), module
