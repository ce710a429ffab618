"""Solve the problem of `conftest.py` with bob.learn.em, from its own statistics."""

import sys
from types import SimpleNamespace

import numpy as np
from bob.learn.em import GMMMachine, ISVMachine, IVectorMachine, JFAMachine, ivector

from benchmarks.adapters import build_bob_ubm

inputs = SimpleNamespace(**np.load(sys.argv[1]))
ubm = build_bob_ubm(inputs.weights, inputs.means, inputs.variances)
recordings = np.split(inputs.frames, inputs.ends)
stats = [ubm.acc_stats(frames) for frames in recordings]
speaker_indices, sizes = (
    inputs.speaker_indices.tolist(),
    np.bincount(inputs.speaker_indices).tolist(),
)
speakers = [
    [stats[row] for row in np.flatnonzero(inputs.speaker_indices == index)]
    for index in range(len(sizes))
]
eigenvoices, eigenchannels = (
    loadings.reshape(inputs.means.size, -1)
    for loadings in (inputs.eigenvoices, inputs.eigenchannels)
)


def adapt_means(frames):
    machine = GMMMachine(
        len(inputs.weights),
        trainer="map",
        ubm=ubm,
        max_fitting_steps=1,
        map_relevance_factor=float(inputs.relevance),
    )
    return machine.fit(frames).means


def create_jfa():
    machine = JFAMachine(eigenchannels.shape[1], eigenvoices.shape[1], ubm=ubm, enroll_iterations=1)
    machine.V, machine.U, machine.D = (
        eigenvoices.copy(),
        eigenchannels.copy(),
        inputs.diagonal.ravel().copy(),
    )
    return machine


def create_isv():
    machine = ISVMachine(eigenchannels.shape[1], relevance_factor=float(inputs.relevance), ubm=ubm)
    machine.U = eigenchannels.copy()
    return machine


def run_jfa_steps():
    """Run one EM step for each matrix, all from the same initial values."""
    pooled = create_jfa().initialize(stats, speaker_indices, len(sizes))
    data = stats, speaker_indices, sizes
    y = create_jfa().finalize_v(*data, *pooled)
    x = create_jfa().finalize_u(*data, y)
    return {
        "V": create_jfa().m_step_v([create_jfa().e_step_v(*data, *pooled)]),
        "U": create_jfa().m_step_u([create_jfa().e_step_u(*data, y)]),
        "D": create_jfa().m_step_d([create_jfa().e_step_d(*data, x, y, *pooled)]),
    }


def run_isv_step():
    """bob's own loop finds x and then z. The paper finds z first, so call its parts that way."""
    machine = create_isv()
    pooled = machine.initialize(stats, speaker_indices, len(sizes))
    zero_x, _, zero_z = machine.initialize_XYZ(sizes)
    z = machine.update_z(stats, speaker_indices, zero_x, None, zero_z, *pooled)
    products = machine._compute_uprod()
    x = machine.compute_latent_x(
        X=stats, y=speaker_indices, n_classes=len(sizes), UProd=products, latent_z=z
    )
    return machine.m_step(
        [machine.compute_accumulators_U(stats, speaker_indices, products, x, None, z)]
    )


def run_ivector_step():
    machine = IVectorMachine(ubm, eigenvoices.shape[1], update_sigma=False)
    machine.dim_c, machine.dim_d = inputs.means.shape
    machine.T, machine.sigma = inputs.eigenvoices.copy(), inputs.variances
    vectors = [machine.project(statistics) for statistics in stats]
    return {"ivectors": vectors, "T": ivector.m_step(machine, ivector.e_step(machine, stats)).T}


def compute_scores(machine):
    return [
        [machine.score(model, [statistics]) for statistics in stats]
        for model in map(machine.enroll, speakers)
    ]


y, z = zip(*map(create_jfa().enroll, speakers), strict=True)
np.savez(
    sys.argv[2],
    counts=[statistics.n for statistics in stats],
    sums=[statistics.sum_px for statistics in stats],
    map_means=[adapt_means(frames) for frames in recordings[:3]],
    **run_jfa_steps(),
    isv_U=run_isv_step(),
    **run_ivector_step(),
    y=y,
    Dz=np.array(z) * inputs.diagonal.ravel(),
    jfa_scores=compute_scores(create_jfa()),
    isv_scores=compute_scores(create_isv()),
)
