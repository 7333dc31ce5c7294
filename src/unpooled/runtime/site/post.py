"""Everything that a site checks by itself, before it opens a port or reads a row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from unpooled.errors import JobError, suggestion
from unpooled.job import Job
from unpooled.job.terms import job_terms
from unpooled.methods import Method, arrange
from unpooled.net.signing import Credentials
from unpooled.net.site import identity
from unpooled.net.site.routes import plan_routes
from unpooled.net.site.switchboard import Directory
from unpooled.privacy.ledger import Ledger, Limit
from unpooled.runtime.site.policy import Policy, load_policy


@dataclass(frozen=True)
class Post:
    """One party's place in a job."""

    method: Method
    name: str
    key: Path
    certificates: dict[str, x509.Certificate]
    policy: Policy | None
    source_code: bytes | None

    @property
    def fingerprints(self) -> dict[str, str]:
        return {party: identity.fingerprint(each) for party, each in self.certificates.items()}

    @cached_property
    def credentials(self) -> Credentials:
        own = cache(lambda: load_pem_private_key(self.key.read_bytes(), password=None))
        return Credentials(own, cache(lambda party: self.certificates[party].public_key()))

    @cached_property
    def ledger(self) -> Ledger:
        """By default it is beside the key, which outlasts every run."""
        policy = self.policy or Policy()
        path = policy.ledger or self.key.with_name(f"{self.key.stem}.ledger.json")
        return Ledger(path, Limit(policy.total_epsilon, policy.total_delta))

    @property
    def terms(self) -> dict[str, str]:
        pins = {f"parties.{party}.certificate": each for party, each in self.fingerprints.items()}
        return job_terms(self.method.job, self.source_code) | pins

    def allow_files(self, *paths: Path | None) -> None:
        if self.policy:
            self.policy.check_files(path for path in paths if path)

    def directory(self, parties: Sequence[str], pairs: Iterable[tuple[str, str]]) -> Directory:
        job, own = self.method.job, self.method.job.parties[self.name]
        addresses = {name: found for name in parties if (found := job.parties[name].address)}
        routes = plan_routes(self.name, parties, pairs, addresses)
        assert own.certificate is not None
        peers = [self.certificates[peer] for peer in routes.to]
        server, client = (
            identity.tls_context(own.certificate, self.key, peers, server=side)
            for side in (True, False)
        )
        return Directory(
            self.name,
            parties,
            routes,
            addresses,
            own.address and (own.listen or own.address),
            {party: identity.der(each) for party, each in self.certificates.items()},
            server,
            client,
            job.network.timeout,
        )


def take_post(job: Job, name: str, key: Path, data: Path | None, policy_file: Path | None) -> Post:
    if job.simulate:
        raise JobError("[simulate] is for rehearsals. Sites need a [parties.NAME] table each.")
    if name not in job.parties:
        raise JobError(f"The job has no party '{name}'. {suggestion(name, job.parties)}")
    if data:
        if name not in job.owners:
            raise JobError(f"--data is for an owner, and the job gives '{name}' no data.")
        own = job.parties[name].model_copy(update={"data": data.absolute()})
        job = job.model_copy(update={"parties": job.parties | {name: own}})
    method = arrange(job)
    if name not in method.parties:
        raise JobError(f"Party '{name}' has no data and no role in {method.entry.name}.")
    certificates = _certificates(method)
    identity.check_key(name, key, certificates[name])
    policy = load_policy(policy_file) if policy_file else None
    code = job.model.read_source() if job.model.kind == "torch" else None
    post = Post(method, name, key, certificates, policy, code)
    if policy:
        policy.check_job(method, name, post.fingerprints)
        if code is not None:
            policy.check_source(code)
    return post


def _certificates(method: Method) -> dict[str, x509.Certificate]:
    job, found = method.job, dict[str, x509.Certificate]()
    for name in method.parties:
        if name not in job.parties:
            role = next(role for role, names in method.roles.items() if name in names)
            raise JobError(
                f"This job needs another party for the role `{role}`, which a rehearsal adds as "
                f"'{name}'. Add a [parties.NAME] table for one in another organisation. Plain "
                "secagg and dp-fedavg need none."
            )
        if (path := job.parties[name].certificate) is None:
            raise JobError(
                f"The job needs parties.{name}.certificate. That site makes one with "
                "`unpooled keygen`."
            )
        certificate = identity.load_certificate(name, path)
        for other, theirs in found.items():
            if theirs.public_key() == certificate.public_key():
                raise JobError(f"'{other}' and '{name}' have the same key. Each needs its own.")
        found[name] = certificate
    return found
