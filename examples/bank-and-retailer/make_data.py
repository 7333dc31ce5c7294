"""Write bank.csv, retailer.csv and applicants.csv. Every customer in them is invented."""

import numpy as np
import polars as pl

CUSTOMERS = 6000
draw = np.random.default_rng(0)
wealth, strain = draw.normal(size=(2, CUSTOMERS))


def noise(size):
    return draw.normal(0, size, CUSTOMERS)


risk = 1.2 * strain - 0.8 * wealth + draw.logistic(size=CUSTOMERS) - 1.5
everyone = pl.DataFrame(
    {
        "customer": np.arange(1, CUSTOMERS + 1),
        "income": np.exp(10.5 + 0.4 * wealth + noise(0.2)).round(),
        "opened": np.datetime64("2010-01-01") + draw.integers(0, 5000, CUSTOMERS),
        "default": np.where(risk > 0, "yes", "no"),
        "basket": np.exp(3.5 + 0.2 * wealth + noise(0.3)).round(2),
        "late_instalments": draw.poisson(np.exp(0.8 * strain)),
        "pays_by": np.where(strain + noise(0.7) > 0.5, "instalments", "card"),
    }
)
known, applicants = everyone[:-100], everyone[-100:]
applicants.drop("default").write_csv("applicants.csv")

# Each knows nine customers in ten, in its own order. The retailer pads its numbers with zeros.
bank = known.select("customer", "income", "opened", "default")
bank.sample(fraction=0.9, shuffle=True, seed=1).write_csv("bank.csv")
card = pl.col("customer").cast(pl.String).str.zfill(8).alias("card")
retailer = known.select(card, "basket", "late_instalments", "pays_by")
retailer.sample(fraction=0.9, shuffle=True, seed=2).write_csv(
    "retailer.csv", separator=";", decimal_comma=True
)
