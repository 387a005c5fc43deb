"""Large quadratics on a device, by ADMM: an iteration for a whole window of λ is one product and one threshold."""

from collections.abc import Callable

import numpy as np

from lambdapath._support import prices, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats
from lambdapath.backends.device.hessian import DeviceCurvature, require_room
from lambdapath.backends.device.libraries import Device, DeviceArray
from lambdapath.penalties import Penalty
from lambdapath.solver.costs import MethodCost
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic.method import Method, Models, Setting, Task

BATCH = 16  # points that share a ρ
RELAXATION = 1.7
ITERATIONS_PER_CHECK = 10  # each check waits for the device
MOST_ITERATIONS = 500  # in one round, after which exact gradients, or another method, are likelier to help
ITERATIONS_PER_SWEEP = 6  # what it needs where descent needs one sweep
LAUNCHES_PER_ITERATION = 10
STIFFNESS = 2.0  # ρ is this times a threshold's slope, over the median size of the nonzero coefficients
MOST_STIFFNESS, LEAST_STIFFNESS = 0.5, 1e-8  # of the Hessian's diagonal
STALE_STIFFNESS = 2.5  # the inverse is renewed when ρ is off by this factor


class Splitting(Method):
    """With R = diag(ρ) and M = (H + R)⁻¹ R, the iteration is

        z = the penalty's proximal map at v,   x = anchor + M (2 z − v − anchor − gradient / ρ),   v += 1.7 (x − z).

    Only z is ever returned, so its zeros and limits are exact. The host's certificate says when it is done.
    """

    def __init__(self, setting: Setting, earlier: Method | None) -> None:
        super().__init__(setting, earlier)
        curvature, coordinates = setting.hessian.curvature, setting.coordinates
        assert isinstance(curvature, DeviceCurvature)
        self.device = device = curvature.device
        self.penalty = setting.penalty.take(coordinates)
        self._stiffness = 0.0  # ρ over `_diagonal`
        self._reflection: DeviceArray = None
        same, xp = self.continues(earlier), device.xp
        known = same._hessian if same else None
        if isinstance(earlier, Splitting):
            earlier._hessian = earlier._reflection = None
        with device.working():
            require_room(device, len(coordinates) ** 2, len(coordinates))
            if known is None:
                known = curvature.placed(None, coordinates)
            elif (old := known.shape[0]) < len(coordinates):
                border = curvature.placed(coordinates[old:], coordinates)
                known = xp.concat([xp.concat([known, border[:, :old].T], axis=1), border])
            self._hessian: DeviceArray = known
            diagonal = device.get(xp.linalg.diagonal(known))
            self._threshold = _Threshold(device, self.penalty)
        diagonal = np.where(diagonal > 0, diagonal, diagonal.max() if diagonal.max() > 0 else 1.0)
        self._diagonal = self.penalty.per_group(diagonal) / self.penalty.per_group(np.ones(len(diagonal)))

    @staticmethod
    def cost(task: Task) -> MethodCost | None:
        size = task.size
        iteration = LAUNCHES_PER_ITERATION * prices.LAUNCH + prices.DEVICE_ENTRY * size**2 / 2
        check = prices.TRANSFER + prices.STORED_ENTRY * size * BATCH
        solve = ITERATIONS_PER_SWEEP * task.sweeps * (iteration + check / ITERATIONS_PER_CHECK) / BATCH
        return MethodCost(task.loss.hessian_cost(task.coordinates), solve, BATCH)

    @staticmethod
    def inverse_cost(size: int) -> float:
        return size * prices.LAUNCH + 3 * prices.DEVICE_FLOP * size**3

    def minimize(self, models: Models) -> Floats:
        beta, iterations = np.empty(models.anchors.shape), []
        for first in range(0, len(models.lambdas), BATCH):
            batch = slice(first, first + BATCH)
            starts = models.anchors[:, batch]
            if first and first >= models.n_open:
                starts = beta[:, first - 1, None]
            with self.device.working():
                beta[:, batch], count = self._solve(models, batch, starts)
            iterations.append(count)
        self.sweeps = float(np.mean(iterations)) / ITERATIONS_PER_SWEEP
        return beta

    def _solve(self, models: Models, batch: slice, starts: Floats) -> tuple[Floats, int]:
        device, xp = self.device, self.device.xp
        lambdas = models.lambdas[batch]
        given = np.stack(np.broadcast_arrays(models.anchors[:, batch], models.gradients[:, batch], starts))
        anchors, slopes, z = xp.unstack(device.put(given))
        self._adapt(lambdas, starts)
        rho = self._stiffness * self._diagonal[:, None]
        shrink, steps = self._threshold.at(lambdas / rho), device.put(1 / rho)
        # In terms of N = 1.7 (M − I/2), the step is v += N (2 z − v) − 0.85 v + constant.
        aims = anchors + slopes * steps
        constant = RELAXATION * (anchors - aims / 2) - self._reflection @ aims
        v = z - (slopes + self._hessian @ (z - anchors)) * steps
        z = shrink(v)
        facts = np.full((native.N_FACTS, len(lambdas)), lambdas)
        for count in range(ITERATIONS_PER_CHECK, MOST_ITERATIONS + 1, ITERATIONS_PER_CHECK):
            runtime.checkpoint()
            for _ in range(ITERATIONS_PER_CHECK):
                step = self._reflection @ (z + z - v)
                v *= 1 - RELAXATION / 2
                v += step
                v += constant
                z = shrink(v)
            beta, gradient = device.get(xp.stack([z, slopes + self._hessian @ (z - anchors)]))
            points = Points(self.setting.coordinates, facts, beta, gradient)
            points.assess(self.setting.certificate)
            if not (points.kkt > models.tolerances[batch]).any():
                return beta, count
        return beta, MOST_ITERATIONS

    def _adapt(self, lambdas: Floats, starts: Floats) -> None:
        """Chooses ρ, and renews the inverse if the last one's is too far from it."""
        penalty, lam = self.penalty, lambdas[len(lambdas) // 2]
        sizes = penalty.norms(starts[:, starts.shape[1] // 2])
        used = (sizes > 0) & ~penalty.unpenalized
        wanted = MOST_STIFFNESS if lam * (penalty.l1 + penalty.l2).max() > 0 else 0.0
        if used.any():
            bends = STIFFNESS * penalty.l1[used] / sizes[used] + penalty.l2[used]
            wanted = lam * float(np.median(bends / self._diagonal[used]))
        wanted = min(max(wanted, LEAST_STIFFNESS), MOST_STIFFNESS)
        if wanted / STALE_STIFFNESS < self._stiffness < wanted * STALE_STIFFNESS:
            return
        device, xp = self.device, self.device.xp
        self._stiffness, self._reflection = wanted, None
        roots = device.put(np.sqrt(wanted * self._diagonal))
        identity = xp.eye(len(sizes), dtype=xp.float64, device=device.place)
        matrix = xp.linalg.inv(self._hessian / roots / roots[:, None] + identity)
        matrix -= identity / 2
        matrix *= RELAXATION * roots
        matrix /= roots[:, None]
        self._reflection = matrix


class _Threshold:
    """The penalty's proximal map, in as few kernels as this penalty needs."""

    def __init__(self, device: Device, penalty: Penalty) -> None:
        self.device = device
        self.penalty = penalty
        self._limits = None
        if not penalty.unlimited.all():
            self._limits = device.put(penalty.lower[:, None]), device.put(penalty.upper[:, None])
        self._members = None  # (groups, coefficients): the standard has no sum over segments
        if len(penalty.group_starts) < len(penalty):
            labels = device.put(penalty.group)
            self._members = device.xp.astype(
                device.put(penalty.group[penalty.group_starts, None]) == labels, device.xp.float64
            )

    def at(self, amounts: Floats) -> Callable[[DeviceArray], DeviceArray]:
        """For λ / ρ, as (coefficients, points)."""
        device, xp, penalty, members = self.device, self.device.xp, self.penalty, self._members
        kinks = amounts * penalty.l1[:, None]
        high = device.put(kinks if members is None else kinks[penalty.group_starts])
        low = -high
        ridge = device.put(1 + amounts * penalty.l2[:, None]) if penalty.has_ridge else None

        def shrink(v: DeviceArray) -> DeviceArray:
            if members is None:
                z = v - xp.minimum(xp.maximum(v, low), high)
            else:
                norms = xp.sqrt(members @ (v * v))
                z = v * (members.T @ xp.where(norms > high, 1 - high / norms, 0.0))
            if ridge is not None:
                z /= ridge
            return z if self._limits is None else xp.minimum(xp.maximum(z, self._limits[0]), self._limits[1])

        return shrink
