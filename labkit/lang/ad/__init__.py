"""`ti.ad`: automatic differentiation, in reverse with `Tape` and forwards with `FwdMode`."""

from labkit.lang.ad.custom_gradients import grad_for, grad_replaced
from labkit.lang.ad.forward_mode import FwdMode
from labkit.lang.ad.ownership import clear_all_gradients
from labkit.lang.ad.stop_gradient import no_grad
from labkit.lang.ad.tape import Tape

__all__ = ["FwdMode", "Tape", "clear_all_gradients", "grad_for", "grad_replaced", "no_grad"]
