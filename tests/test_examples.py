"""The programs in examples/ do what they say."""

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize

from examples import (
    bratu,
    gcn,
    graph_attention,
    graph_classification,
    graphsage,
    inverse_problem,
    pose_graph,
    quadratic_program,
)
from tests.helpers import compilations


@pytest.mark.slow
@pytest.mark.parametrize("dataset", [("cora", 81.5), ("citeseer", 70.3)], ids=lambda x: x[0])
def test_gcn_reaches_the_published_accuracy(dataset, data, monkeypatch):
    name, published = dataset
    # Thousands of steps repay the optimisation that the other tests turn off.
    options = {"xla_backend_optimization_level": 3}
    monkeypatch.setattr(gcn, "step", jax.jit(gcn.step.__wrapped__, compiler_options=options))
    assert abs(gcn.evaluate(name, gcn.load(data / "graphs" / name), 10) - published) < 1


@pytest.mark.slow
def test_gcn_on_a_generated_graph():
    assert gcn.evaluate("generated", gcn.generate(), 1) > 80


@pytest.mark.slow
def test_graphsage_on_cora(data):
    A, features, labels, splits = gcn.load(data / "graphs" / "cora")
    features = features.todense()
    weights = graphsage.train(
        jax.random.key(0), A, features, labels, np.flatnonzero(splits["train"])
    )
    assert (graphsage.predict(weights, A, features) == labels)[splits["test"]].mean() >= 0.77


def test_graph_attention_compiles_once():
    training = graph_attention.main()
    first = next(training)
    with compilations() as compiled:
        losses = list(training)
    assert not compiled and np.mean(losses[-5:]) < first / 10


@pytest.mark.slow
def test_graph_classification_compiles_once():
    training = graph_classification.main(count=512, epochs=30)
    next(training)
    with compilations() as compiled:
        accuracies = list(training)
    assert not compiled and accuracies[-1] > 0.9


def test_recommender_continues_identically():
    pytest.importorskip("orbax.checkpoint")
    from examples import recommender

    before, after, again = recommender.main(100_000)
    assert after == again and after[-1] < before[0] / 2


@pytest.mark.slow
def test_inverse_problem(x64):
    gradient_error, parameter_error = inverse_problem.main()
    assert gradient_error < 1e-6 and parameter_error < 1e-3


@pytest.mark.slow
def test_bratu(x64):
    u, steps = bratu.main()
    assert steps < 9 and abs(u.max() - 0.7971) < 1e-4  # The peak of the continuous solution.


@pytest.mark.slow
def test_quadratic_program(x64):
    tolls, traffic, responses = map(np.asarray, quadratic_program.main(side=4, cities=3))
    _, A, b = quadratic_program.road_network(4)
    a = np.asarray(A.todense())
    assert (traffic < 1e-6).any() and (traffic > 0).all()
    for q, x, response in zip(tolls, traffic, responses, strict=True):
        constraint = scipy.optimize.LinearConstraint(a, b, b)
        options = {"constraints": constraint, "bounds": [(0, None)] * len(q), "tol": 1e-14}
        best = scipy.optimize.minimize(lambda x, q=q: x @ (x / 2 + q), np.ones(len(q)), **options)
        assert abs(x - best.x).max() < 1e-5
        # Traffic moves only round the cycles of the roads that are in use.
        cycles = scipy.linalg.null_space(np.vstack([a, np.eye(len(q))[x < 1e-6]]))
        assert abs(response + cycles @ cycles[0]).max() < 1e-4


@pytest.mark.slow
def test_pose_graph(x64):
    before, after = pose_graph.main(600)
    assert after < 0.3 and after < before / 3


@pytest.mark.slow
def test_reaction_diffusion(x64):
    pytest.importorskip("diffrax")
    from examples import reaction_diffusion as example

    start = example.colony(12)

    def by_scipy(rate):
        field = jax.jit(lambda t, u: example.growth(u.reshape(start.shape), rate).ravel())
        return (
            scipy.integrate.solve_ivp(field, (0, example.END), start.ravel(), rtol=1e-9, atol=1e-12)
            .y[:, -1]
            .mean()
        )

    mass, gradient = example.mass_and_gradient(start, 2.0)
    assert abs(mass / by_scipy(2.0) - 1) < 1e-4
    assert abs(gradient * 0.002 / (by_scipy(2.001) - by_scipy(1.999)) - 1) < 1e-3
