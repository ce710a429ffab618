import kaldi_native_io as kaldi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from superfactor.errors import SuperfactorError
from superfactor.io.audio import read_chunks, require_files
from superfactor.io.manifests import read_manifest
from superfactor.io.vectors import read_vectors, write_vectors

IDS = ["007", "é/b.wav"]
VECTORS = np.random.default_rng(0).standard_normal((2, 5)).astype(np.float32)
FRAMES = np.random.default_rng(1).standard_normal((30, 4)).astype(np.float32)


@pytest.mark.parametrize("name", ["v.npz", "v.ark"])
def test_write_vectors_round_trips(tmp_path, name):
    write_vectors(IDS, np.asfortranarray(VECTORS), tmp_path / name)
    ids, vectors = read_vectors(tmp_path / name)
    assert (ids, vectors.tolist()) == (IDS, VECTORS.tolist())


def test_write_vectors_produces_archive_readable_by_kaldi(tmp_path):
    write_vectors(IDS, VECTORS, tmp_path / "v.ark")
    with kaldi.SequentialFloatVectorReader(f"ark:{tmp_path}/v.ark") as reader:
        actual = {key: vector.tolist() for key, vector in reader}
    assert actual == dict(zip(IDS, VECTORS.tolist(), strict=True))


@pytest.mark.parametrize("mode", ["ark,scp", "ark,scp,t"])
@pytest.mark.parametrize(
    ("writer", "dtype"), [(kaldi.FloatVectorWriter, "f4"), (kaldi.DoubleVectorWriter, "f8")]
)
def test_read_vectors_parses_kaldi_output(tmp_path, mode, writer, dtype):
    with writer(f"{mode}:{tmp_path}/v.ark,{tmp_path}/v.scp") as archive:
        for name, vector in zip(IDS, VECTORS.astype(dtype), strict=True):
            archive.write(name, vector)
    for name in ("v.ark", "v.scp"):
        ids, vectors = read_vectors(tmp_path / name)
        assert ids == IDS
        np.testing.assert_allclose(vectors, VECTORS, rtol=1e-5)


@pytest.mark.parametrize(
    "method", ["binary", "text", "kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"]
)
def test_read_features_matches_kaldi(tmp_path, method):
    files = f"ark,scp{',t' * (method == 'text')}:{tmp_path}/f.ark,{tmp_path}/feats.scp"
    compression = getattr(kaldi.CompressionMethod, method, None)
    with (kaldi.CompressedMatrixWriter if compression else kaldi.FloatMatrixWriter)(
        files
    ) as writer:
        writer.write("a", FRAMES, *[compression] if compression else [])
    with kaldi.SequentialFloatMatrixReader(f"ark:{tmp_path}/f.ark") as reader:
        (expected,) = [matrix.copy() for _, matrix in reader]
    with (tmp_path / "feats.scp").open("a") as script:
        script.write("b f.ark:2[10:19,0:1]\nc f.ark:2[0:9,:]\n")
    full, sliced, first_rows = (
        next(read_chunks(recording)).frames for recording in read_manifest(tmp_path)
    )
    np.testing.assert_allclose(full, expected, atol=1e-5)
    np.testing.assert_allclose(first_rows, expected[:10], atol=1e-5)
    np.testing.assert_allclose(sliced, expected[10:20, :2], atol=1e-5)


def test_require_files_rejects_missing_archive(tmp_path):
    (tmp_path / "feats.scp").write_text("a gone.ark:2\n")
    with pytest.raises(SuperfactorError, match=r"gone\.ark"):
        require_files(read_manifest(tmp_path))


def test_read_vectors_does_not_execute_script_commands(tmp_path):
    (tmp_path / "v.scp").write_text(f"a touch {tmp_path}/ran |\n")
    with pytest.raises(SuperfactorError, match="is a command"):
        read_vectors(tmp_path / "v.scp")
    assert not (tmp_path / "ran").exists()


@given(st.integers(1, 39))
def test_read_vectors_rejects_truncated_archive(tmp_path_factory, truncated_bytes):
    path = tmp_path_factory.mktemp("cut") / "v.ark"
    write_vectors(["a", "b" * 9], VECTORS, path)
    path.write_bytes(path.read_bytes()[:-truncated_bytes])
    with pytest.raises(SuperfactorError, match="not a complete Kaldi archive"):
        read_vectors(path)


def test_read_vectors_rejects_oversized_dimensions(tmp_path):
    (tmp_path / "v.ark").write_bytes(b"a \0BFM " + b"\4\xff\xff\xff\x7f" * 2)
    with pytest.raises(SuperfactorError, match="ends in the middle"):
        read_vectors(tmp_path / "v.ark")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": np.array(IDS, object), "vectors": VECTORS}, "plain arrays"),
        ({"vectors": VECTORS}, "plain arrays"),
        ({"ids": ["a"], "vectors": VECTORS}, "one row"),
        ({"ids": ["a", "a"], "vectors": VECTORS}, "repeats the ids 'a'"),
        ({"ids": ["a", "b"], "vectors": [[1], [np.nan]]}, "infinite values for 'b'"),
    ],
)
def test_read_vectors_rejects_invalid_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(SuperfactorError, match=message):
        read_vectors(tmp_path / "v.npz")


@pytest.mark.parametrize(("name", "message"), [("v.ark", "no spaces"), ("v.csv", ".npz or .ark")])
def test_write_vectors_rejects_invalid_ids_and_extensions(tmp_path, name, message):
    with pytest.raises(SuperfactorError, match=message):
        write_vectors(["a b", "c"], VECTORS, tmp_path / name)
    assert not list(tmp_path.iterdir())
