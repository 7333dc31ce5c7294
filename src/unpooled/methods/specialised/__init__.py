"""Federated methods in the clear, each for one kind of difficulty."""

from unpooled.methods.base import Method
from unpooled.methods.specialised.cfl import Cfl
from unpooled.methods.specialised.fedcs import FedCs
from unpooled.methods.specialised.ffl import Ffl
from unpooled.methods.specialised.fsvrg import Fsvrg
from unpooled.methods.specialised.lg_fedavg import LgFedAvg
from unpooled.methods.specialised.mocha import Mocha

METHODS: tuple[type[Method], ...] = (Fsvrg, Mocha, FedCs, LgFedAvg, Cfl, Ffl)
