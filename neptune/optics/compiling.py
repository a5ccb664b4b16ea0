"""How the physics is compiled. It is written once, in plain functions that both the CPU and a GPU can take."""

import numba
from numba.extending import register_jitable

inlined = register_jitable(forceinline=True)
"""Lets compiled code call a function, which stays a plain one for Python and for the GPU's compiler."""
kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
"""For CPU code that allocates nothing. It counts no references to arrays, which would cost more than the physics."""


@kernel
def start_numba() -> None:
    """Call this before threads first call kernels. Numba sets itself up at its first call, and not thread-safely."""
