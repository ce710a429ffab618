"""Superfactor's library calls. Each function returns the callable to time."""

import numpy as np

import superfactor as sf
from benchmarks import arrays, inputs
from superfactor.data import Stats
from superfactor.evaluation.metrics import measure
from superfactor.jfa import Subspace, em
from superfactor.jfa.gmm import Gmm
from superfactor.parallel import ThreadExecutor


def build_matmul(size):
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    other, result = matrix.copy(), np.empty_like(matrix)
    return lambda: np.matmul(matrix, other, out=result)


def build_ubm_iteration(count, gaussians, width):
    ubm = Gmm(*arrays.generate_mixture(gaussians, width))
    frames = arrays.generate_frames(count, gaussians, width).reshape(-1, width)
    return lambda: ubm.run_m_step(ubm.compute_moments(frames))


def build_em_iteration(count, gaussians, width, rank):
    loadings = arrays.generate_loadings(gaussians, width, rank)
    stats = Stats(*arrays.generate_statistics(count, gaussians, width))

    def run_iteration():
        sums = em.run_e_step(Subspace(loadings), stats)
        return em.minimize_divergence(em.run_m_step(sums, ThreadExecutor(1)), sums)

    return run_iteration


def build_metrics(count):
    scores, target = arrays.generate_scores(count)
    return lambda: measure(scores, target)


def build_identify(gallery, file):
    opened = sf.Gallery(gallery)
    assert not opened.identify(file).damaged
    return lambda: opened.identify(file)


def build_decoding(name, data, rate):
    return lambda: inputs.decode_corpus(name, data, rate)
