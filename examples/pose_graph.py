"""Gauss-Newton on a pose graph, inside one `jit`.

A robot drives laps of a spiral. Its odometry drifts, and sightings of the lap before close the loops.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js

LAP = 100  # Poses in a lap.


def relative(first, second):
    """The second pose as the first sees it. A pose is `(x, y, heading)`."""
    dx, dy, turn = (second - first).T
    cos, sin = jnp.cos(first[:, 2]), jnp.sin(first[:, 2])
    return jnp.stack([cos * dx + sin * dy, cos * dy - sin * dx, turn], 1)


def drive(count):
    """The true poses, the pairs that are measured, their measurements, and the poses by odometry alone."""
    steps = np.arange(count)
    angle, radius = 2 * np.pi * steps / LAP, 10 + 0.2 * steps / LAP
    truth = np.stack([radius * np.cos(angle), radius * np.sin(angle), angle + np.pi / 2], 1)
    pairs = np.hstack([[steps[:-1], steps[1:]], [steps[:-LAP], steps[LAP:]]])
    noise = np.random.default_rng(0).normal(0, [0.02, 0.02, 0.01], (pairs.shape[1], 3))
    measured = np.asarray(relative(*truth[pairs])) + noise
    odometry = [truth[0]]
    for forward, left, turn in measured[: count - 1]:
        cos, sin = np.cos(odometry[-1][2]), np.sin(odometry[-1][2])
        odometry.append(
            odometry[-1] + [cos * forward - sin * left, sin * forward + cos * left, turn]
        )
    return truth, pairs, measured, np.array(odometry)


def make_solver(pairs):
    """`pairs` is closed over, so the Jacobian's pattern is known when the function is traced."""

    @jax.jit
    def solve(start, measured):
        def residuals(poses):
            errors = relative(poses[pairs[0]], poses[pairs[1]]) - measured
            anchor = poses[0] - start[0]  # The first pose is held fixed.
            return jnp.vstack([errors, anchor]).ravel()

        jacobian = js.jacobian(residuals)

        def step(_, poses):
            J = jacobian(poses)
            change = js.linalg.solve(J.T @ J, J.T @ residuals(poses), method="cholesky")
            return poses - change.reshape(poses.shape)

        return jax.lax.fori_loop(0, 8, step, start)

    return solve


def main(count=5000):
    """The mean distance from the truth, before and after."""
    truth, pairs, measured, odometry = drive(count)
    poses = make_solver(pairs)(odometry, measured)
    return [np.linalg.norm((x - truth)[:, :2], axis=1).mean() for x in (odometry, poses)]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    before, after = main()
    print(
        f"mean error of 5,000 poses: {before:.3f} by odometry, and {after:.3f} after Gauss-Newton"
    )
