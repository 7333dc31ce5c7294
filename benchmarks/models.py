"""The built-in networks under federated training: a CNN on MNIST and an LSTM on Shakespeare."""

import json

from harness import parser, run_job

HOLDOUT = 0.1


def job(kind, data, options, parties=10, skew="iid", holdout=0):
    return f"""
        data = {{ partition = "horizontal", holdout = {holdout} }}
        model = {{ kind = "{kind}" }}
        method = {{ name = "{options.method}" }}
        training = {{ device = "{options.device}" }}
        simulate = {{ data = {json.dumps(str(data))}, parties = {parties}, skew = "{skew}" }}
    """


def train(text, options):
    report = run_job(text, **dict(each.split("=", 1) for each in options.set))
    seconds = report["seconds"]
    cost = (
        f"{report['steps']} rounds on {options.device}, {seconds['training']:.1f} s of training, "
        f"{seconds['total']:.1f} s in all"
    )
    return report["metrics"], ", ".join([cost, *options.set])


def images(kind, options):
    metrics, cost = train(job(kind, options.data / "mnist", options), options)
    print(f"{kind}, MNIST, 10 parties: {metrics['accuracy']:.2%} ({cost})", flush=True)


def shakespeare(kind, options):
    play = options.data / "shakespeare" / "tinyshakespeare.txt.gz"
    text = job(kind, play, options, options.speaker_parties, "speakers", HOLDOUT)
    metrics, cost = train(text, options)
    accuracy, entropy = bigram(play, options.speaker_parties)
    print(
        f"{kind}, Shakespeare by speaker, {options.speaker_parties} parties: "
        f"{metrics['accuracy']:.2%}, {metrics['cross_entropy']:.3f} nats a byte ({cost}); "
        f"bigram: {accuracy:.2%}, {entropy:.3f}",
        flush=True,
    )


def bigram(play, parties):
    """Counts from all owners' training text pooled, scored on the same held-out bytes."""
    import numpy as np

    from unpooled.data import readers, text
    from unpooled.data.text_dealing import deal_text
    from unpooled.job import Data
    from unpooled.job.tables import BYTE_CLASSES

    counts, before, after = np.full((256, 256), 0.01), [], []
    whole = readers.read_text(play, Data(partition="horizontal"))
    for own in deal_text(whole, parties, "speakers", 0):
        kept, held = text.cut_off_end(own, HOLDOUT)
        values = np.frombuffer(kept.text.encode(), np.uint8)
        np.add.at(counts, (values[:-1], values[1:]), 1)
        if held:
            rows = text.scoring_rows(held, 1)
            before.append(rows.x[:, 0])
            after.append(np.searchsorted(BYTE_CLASSES, rows.y))
    before, after = np.concatenate(before), np.concatenate(after)
    shares = counts / counts.sum(1, keepdims=True)
    return np.mean(shares.argmax(1)[before] == after), -np.log(shares[before, after]).mean()


if __name__ == "__main__":
    studies = {"cnn": images, "lenet": images, "lstm": shakespeare}
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=studies, action="append")
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--method", default="secagg")
    arguments.add_argument("--speaker-parties", type=int, default=10)
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    chosen = arguments.parse_args()
    for name in chosen.only or studies:
        studies[name](name, chosen)
