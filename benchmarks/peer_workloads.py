"""The Python peers' workloads, on the inputs of `workloads.py`. Each runs in its environment."""

import os

import numpy as np

from benchmarks import adapters, arrays


def build_senko_diarize(file):
    """Return the diarisation call. Imports, model loading and a warm-up call are not timed."""
    os.cpu_count = lambda: 1  # It would start a thread per core, ignoring CPU affinity.
    import senko
    import soundfile

    diarizer = senko.Diarizer(device="cpu", warmup=False)
    diarizer.diarize_samples(soundfile.read(file, 30 * 16000, dtype="float32")[0])
    return lambda: diarizer.diarize(file)


def build_sklearn_ubm_iteration(count, gaussians, width):
    """Return one E and M step. `fit` would add an initialisation and a second E step."""
    from sklearn.mixture import GaussianMixture

    ubm = GaussianMixture(gaussians, covariance_type="diag")
    parameters = (array.astype(np.float32) for array in arrays.generate_mixture(gaussians, width))
    ubm.weights_, ubm.means_, ubm.covariances_ = parameters
    ubm.precisions_cholesky_ = ubm.covariances_**-0.5
    frames = arrays.generate_frames(count, gaussians, width).reshape(-1, width)
    return lambda: ubm._m_step(frames, ubm._e_step(frames)[1])


def build_bob_em_iteration(count, gaussians, width, rank):
    """Return one iteration for U, with four recordings per speaker and no V to subtract."""
    from bob.learn.em import JFAMachine

    shape = (gaussians, width)
    ubm = adapters.build_bob_ubm(np.full(gaussians, 1 / gaussians), np.zeros(shape), np.ones(shape))
    machine = JFAMachine(rank, 1, ubm=ubm)
    machine.U = arrays.generate_loadings(*shape, rank).reshape(-1, rank).astype(float)
    stats, speaker_indices = (
        adapters.build_bob_stats(*arrays.generate_statistics(count, *shape)),
        np.arange(count) // 4,
    )
    sizes = np.bincount(speaker_indices).tolist()
    data = stats, speaker_indices.tolist(), sizes, np.zeros((len(sizes), 1))
    return lambda: machine.m_step_u([machine.e_step_u(*data)])


def build_sidekit_em_iteration(count, gaussians, width, rank):
    """Return one E and M step on unpooled rows. The trainer for V adds only pooling and a copy."""
    stats = adapters.build_stat_server(
        *arrays.generate_statistics(count, gaussians, width), range(count)
    )
    loadings = arrays.generate_loadings(gaussians, width, rank).reshape(-1, rank).astype(float)
    mean, variance = np.zeros(len(loadings)), np.ones(len(loadings))
    return lambda: stats.estimate_within_class(1, loadings, mean, variance)


def build_llreval_metrics(count):
    from llreval.quick_eval import scoreslabels_2_eer_cllr_mincllr

    scores, target = arrays.generate_scores(count)
    labels = target.astype(int)
    return lambda: scoreslabels_2_eer_cllr_mincllr(scores, labels)
