"""Memory and time for a round as the population grows, with 100 owners called in each round."""

from harness import mnist_job, parser, per_step, run_job

CALLED = 100

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--method", action="append")
    arguments.add_argument("--parties", type=int, nargs="+", default=[1_000, 10_000])
    options = arguments.parse_args()
    for method in options.method or ["fedavg", "secagg"]:
        for parties in options.parties:
            # One step for each owner, however few rows it has.
            report = run_job(
                mnist_job(options.data, method),
                method__fraction=CALLED / parties,
                simulate__parties=parties,
                training__rounds=10,
                training__epochs=1,
                training__batch_size=64,
            )
            print(
                f"{method}, {parties:,} parties: {per_step(report):.3f} s a round, "
                f"{report['seconds']['total']:.0f} s in all, {report['peak_bytes'] / 1e9:.2f} GB",
                flush=True,
            )
