"""The table of iterative methods."""

from jsparse.linalg._krylov.bicgstab import bicgstab
from jsparse.linalg._krylov.cg import cg
from jsparse.linalg._krylov.driver import Krylov
from jsparse.linalg._krylov.gmres import gmres
from jsparse.linalg._krylov.minres import minres

KRYLOV = {
    "cg": Krylov(cg, needs="positive definite"),
    "minres": Krylov(
        minres,
        needs="Hermitian, with a positive definite preconditioner",
        definite_preconditioner=True,
    ),
    "bicgstab": Krylov(bicgstab),
    "gmres": Krylov(gmres, restart=20),
}
