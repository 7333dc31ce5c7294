import pytest

from consortium import Consortium
from support import customers, cut


@pytest.fixture
def sites(tmp_path):
    """Makes a consortium, of that many owners of customers unless their data is given."""
    made = []

    def make(owners=3, **keys):
        data = cut(customers(600), owners) if isinstance(owners, int) else owners
        keys["training"] = keys.get("training", {"rounds": 4, "max_steps": 12})
        made.append(Consortium(tmp_path / str(len(made)), data, **keys))
        return made[-1]

    yield make
    for each in made:
        each.stop()
