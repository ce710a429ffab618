"""Compute the joint posterior of y and x, and PLDA scores, with SIDEKIT."""

import sys
from types import SimpleNamespace

import numpy as np

from benchmarks.adapters import build_stat_server, import_sidekit

sidekit = import_sidekit()
inputs = SimpleNamespace(**np.load(sys.argv[1]))

eigenvoices, eigenchannels = (
    loadings.reshape(inputs.means.size, -1)
    for loadings in (inputs.eigenvoices, inputs.eigenchannels)
)
stats = build_stat_server(inputs.counts, inputs.sums, range(len(inputs.counts)))
y, x, _ = stats.estimate_hidden(
    inputs.means.ravel(), inputs.variances.ravel(), eigenvoices, eigenchannels
)

enroll, test = (
    build_stat_server(np.ones((len(rows), 1)), rows, range(len(rows)))
    for rows in (inputs.enroll, inputs.test)
)
trials = sidekit.Ndx()
trials.modelset, trials.segset = enroll.modelset, test.segset
trials.trialmask = np.ones((len(inputs.enroll), len(inputs.test)), bool)
plda = sidekit.fast_PLDA_scoring(enroll, test, trials, inputs.center, inputs.between, inputs.within)

np.savez(sys.argv[2], y=y.stat1, x=x.stat1, plda=plda.scoremat)
