"""Kaldi's i-vector system, as scripts of its programs. Its package has no recipes."""

from functools import partial

#: The papers' 24 dimensions at 8 kHz: options for the cepstra, and for their derivatives.
PAPER_FEATURES = ("--sample-frequency=8000 --num-mel-bins=24 --num-ceps=12", "--delta-order=1")
#: The 72 dimensions of Kaldi's VoxCeleb recipe.
VOXCELEB_FEATURES = (
    "--num-mel-bins=30 --num-ceps=24 --high-freq=7600",
    "--delta-order=2 --delta-window=3",
)

POSTERIOR_SCRIPT = (
    "gmm-global-get-post --n=20 --min-post=0.025 final.ubm ark:frames.ark ark:posteriors.ark"
)
#: The objective is a diagnostic that costs time.
EXTRACT_SCRIPT = """
ivector-extract --compute-objf-change=false \
    final.ie ark:frames.ark ark:posteriors.ark ark:vectors.ark
"""


def build_feature_script(corpus, feature_options):
    """Return a script that writes the speech frames once. Dither would only add time."""
    cepstra, derivatives = feature_options
    return f"""
    compute-mfcc-feats --dither=0 {cepstra} scp:{corpus}/kaldi/wav.scp ark:cepstra.ark
    compute-vad --vad-energy-threshold=5.5 ark:cepstra.ark ark:speech.ark
    add-deltas {derivatives} ark:cepstra.ark ark:- |
        apply-cmvn-sliding --center=true --cmn-window=300 ark:- ark:- |
        select-voiced-frames ark:- ark,s,cs:speech.ark ark:frames.ark
    """


def build_ubm_init_script(gaussians, frames, iterations):
    return f"""
    gmm-global-init-from-feats --num-threads=1 --num-gauss={gaussians} --num-frames={frames} \
        --num-gauss-init={gaussians // 2} --num-iters={iterations} ark:frames.ark final.ubm
    """


def build_extractor_init_script(rank):
    """Return a script for random loadings. Kaldi solves directly, so values do not affect speed."""
    return f"""
    gmm-global-to-fgmm final.ubm full.ubm
    ivector-extractor-init --use-weights=false --ivector-dim={rank} full.ubm final.ie
    """


def prepare_pipeline(bench, data, feature_options, gaussians, rank):
    """Train a model, and return a function that times scoring from WAV files to cosines."""
    corpus, pairs = data.name, f"cut -d' ' -f1,2 {data.trials} > pairs.txt"
    model = build_ubm_init_script(gaussians, 200 * gaussians, 6) + build_extractor_init_script(rank)
    features = build_feature_script(corpus, feature_options)
    bench.time_script("kaldi", features + model + pairs)
    script = f"""
    {features}
    {POSTERIOR_SCRIPT}
    {EXTRACT_SCRIPT}
    ivector-subtract-global-mean ark:vectors.ark ark:- |
        ivector-normalize-length ark:- ark:units.ark
    ivector-compute-dot-products pairs.txt ark:units.ark ark:units.ark kaldi-scores.txt
    """
    return partial(bench.time_script, "kaldi", script)


def time_training(bench, corpus, gaussians, rank):
    """Time the VoxCeleb recipe's steps and iterations, with a diagonal UBM, up to PLDA.

    The recipe recomputes features and posteriors in each pass. Here they are stored.
    """
    script = f"""
    {build_feature_script(corpus, VOXCELEB_FEATURES)}
    {build_ubm_init_script(gaussians, 500_000, 20)}
    subsample-feats --n=5 ark:frames.ark ark:some.ark
    gmm-gselect --n=30 final.ubm ark:some.ark ark:best.ark
    for iteration in 1 2 3 4; do
        gmm-global-acc-stats --gselect=ark,s,cs:best.ark final.ubm ark:some.ark ubm.sums
        gmm-global-est --remove-low-count-gaussians=false final.ubm ubm.sums final.ubm
    done
    {POSTERIOR_SCRIPT}
    {build_extractor_init_script(rank)}
    for iteration in 1 2 3 4 5; do
        ivector-extractor-acc-stats --compute-auxf=false \
            final.ie ark:frames.ark ark,s,cs:posteriors.ark extractor.sums
        ivector-extractor-est --num-threads=1 final.ie extractor.sums final.ie
    done
    {EXTRACT_SCRIPT}
    ivector-subtract-global-mean ark:vectors.ark ark:- |
        ivector-normalize-length ark:- ark:units.ark
    ivector-compute-plda ark:{corpus}/kaldi/spk2utt ark:units.ark final.plda
    """
    return bench.time_script("kaldi", script)
