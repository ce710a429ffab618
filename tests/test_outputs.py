"""The overwrite policy, tested on every command and function that writes a file."""

import csv
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from speakers import list_speaker_files
from synthetic_speech import write_corpus

import superfactor as sf
from superfactor.io import outputs
from superfactor.io.checksums import CHECKSUM_FILE
from superfactor.io.manifests import write_manifest
from superfactor.io.vectors import write_vectors
from superfactor.report.spreadsheets import format_csv

SMALL_RECIPE = "--recipe map --set ubm.gaussians=2"
#: Each command, and the output that its last option names.
WRITERS = {
    "train": f"train data {SMALL_RECIPE} -o out.sf",
    "adapt": "adapt data --model base.sf -o out.sf",
    "fuse models": "fuse base.sf other.sf --data data -o out.sf",
    "score": "score data trials.txt --model base.sf -o out.txt",
    "extract": "extract data --model base.sf -o out.npz",
    "extract for Kaldi": "extract data --model base.sf -o out.ark",
    "fuse scores": "fuse scores.txt --trials trials.txt -o out.txt",
    "fuse weights": "fuse scores.txt --trials trials.txt -o fused.txt --save out.json",
    "identify": "identify people.db data/s0 -o out.csv",
    "group": "group data/s0 data/s1 --model bundled -o out.csv",
    "eval": "eval scores.txt trials.txt --report out.html",
    "compare": "compare data trials.txt --model base.sf --scorer linear -o out.html",
    "study": "study data.tsv --model base.sf --by session --differ none -o out.html",
}
#: Fusing models needs many speakers, so only its rejection is tested here.
FAST_WRITERS = [name for name in WRITERS if name != "fuse models"]
UNRELATED_CONTENT = b"Minutes of the meeting\n"


@pytest.fixture(scope="module")
def inputs(speaker_directory, tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    data = sf.read_manifest(shutil.copytree(speaker_directory, root / "data"))
    settings = ["ubm.gaussians=2", "model.eigenvoices=4", "model.eigenchannels=2"]
    system = sf.train(
        write_corpus(tmp_path_factory.mktemp("training"), range(100, 108), 2),
        recipe="superfactors",
        settings=[*settings, "scoring.clusters=2"],
    )
    for name in "base.sf", "other.sf":
        system.save(root / name)
    lines = [
        f"s{enroll}/day0/0.wav s{test}/day1/0.wav {'non' * (enroll != test)}target\n"
        for enroll in range(4)
        for test in range(4)
    ]
    (root / "trials.txt").write_text("".join(lines))
    sf.write_scores(system.score(data, root / "trials.txt"), root / "scores.txt")
    write_manifest(data, root / "data.tsv")
    sf.Gallery(root / "people.db", system).enroll("Ann", list_speaker_files(speaker_directory, 0))
    return root


@pytest.fixture
def run_command(run_cli, inputs, tmp_path):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    return lambda command_line, status=0: run_cli(*command_line.split(), status=status)


def get_output_path(writer):
    return Path(WRITERS[writer].split()[-1])


def snapshot_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def get_mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.fixture
def assert_rejected(run_command, monkeypatch):
    """Assert that a command fails with `message`, before any computation and changing no file."""

    def check_rejection(command_line, message):
        before = snapshot_files()
        with monkeypatch.context() as patch:
            for target in (
                "parallel.ThreadExecutor._iter_results",
                "experiments.evaluation.evaluate",
            ):
                patch.setattr(f"superfactor.{target}", lambda *_, **__: pytest.fail("Work began."))
            assert message in run_command(command_line, status=1).err
        assert snapshot_files() == before

    return check_rejection


@pytest.fixture
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.parametrize("writer", WRITERS)
def test_command_protects_audio_galleries_and_unrelated_files(assert_rejected, writer):
    command_line, output = WRITERS[writer], get_output_path(writer)
    shutil.copy("people.db", output)
    assert_rejected(f"{command_line} --force", "is a gallery")
    shutil.copy("data/s0/day0/0.wav", output)
    assert_rejected(f"{command_line} --force", "is audio")
    output.write_bytes(UNRELATED_CONTENT)
    assert_rejected(command_line, "give --force")


@pytest.mark.parametrize("writer", FAST_WRITERS)
def test_command_repeats_keeps_mode_and_protects_edits(run_command, default_umask, writer):
    command_line, output = WRITERS[writer], get_output_path(writer)
    run_command(command_line)
    assert get_mode(output) == (0o600 if output.suffix in (".sf", ".npz", ".ark") else 0o644)
    original = output.read_bytes()
    for existing, option, expected_mode in (
        (original, "", 0o640),
        (UNRELATED_CONTENT, "--force", 0o600),
    ):
        output.write_bytes(existing)
        output.chmod(expected_mode)
        os.utime(output, (0, 0))
        run_command(f"{command_line} {option}")
        assert output.read_bytes()[:4] == original[:4]
        assert output.stat().st_mtime > 0
        assert get_mode(output) == expected_mode
    assert list(Path().glob(".*")) == [Path(CHECKSUM_FILE)]
    status, content = output.stat(), bytearray(output.read_bytes())
    content[-2] ^= 1
    output.write_bytes(content)
    os.utime(output, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "was edited" in run_command(command_line, status=1).err
    assert output.read_bytes() == content
    run_command(f"{command_line} --force")


@pytest.mark.parametrize(
    "command_line",
    [
        "adapt data --model base.sf -o base.sf",
        "adapt data --model base.sf -o link.sf",
        "fuse base.sf other.sf --data data -o data/../other.sf",
        f"train data.tsv {SMALL_RECIPE} -o data.tsv",
        "score data trials.txt --model base.sf -o data/s7/day0/0.wav",
        "score data trials.txt --model base.sf -o base.sf",
        "score kaldi trials.txt --model base.sf -o kaldi/wav.scp",
        "score kaldi trials.txt --model base.sf -o kaldi/utt2spk",
        "identify people.db data/s0 --model base.sf -o base.sf",
        "fuse scores.txt --trials trials.txt -o scores.txt",
        "fuse scores.txt --trials trials.txt -o new.txt --save trials.txt",
        "eval scores.txt trials.txt --data study.conditions.tsv --by session --report study.html",
        "study data.tsv --model base.sf --by session -o data.html",
    ],
)
def test_command_never_overwrites_input(assert_rejected, command_line):
    Path("link.sf").symlink_to("base.sf")
    shutil.copy("data.tsv", "study.conditions.tsv")
    Path("kaldi").mkdir()
    Path("kaldi/wav.scp").write_text("one data/s0/day0/0.wav\n")
    Path("kaldi/utt2spk").write_text("one s0\n")
    assert_rejected(f"{command_line} --force", "is an input")


@pytest.mark.parametrize("writer", ["score", "fuse scores"])
def test_score_output_rejects_gz_extension(assert_rejected, writer):
    assert_rejected(f"{WRITERS[writer]}.gz", "Leave the .gz out")


def test_report_names_every_file_that_force_would_replace(run_command, assert_rejected):
    for name in "out.html", "out.tsv":
        Path(name).write_bytes(UNRELATED_CONTENT)
    assert_rejected(WRITERS["eval"], "out.html would be lost")
    assert_rejected(WRITERS["eval"], "out.tsv would be lost")
    run_command(f"{WRITERS['eval']} --force")
    assert "targets" in Path("out.tsv").read_text()


@pytest.mark.parametrize("name", ["trials.txt", "data.tsv", "other.sf", "scores.txt"])
def test_score_protects_copy_of_another_file(assert_rejected, name):
    shutil.copy(name, "out.txt")
    assert_rejected(WRITERS["score"], "out.txt would be lost")


def test_score_protects_unmodified_output_of_another_format(assert_rejected):
    assert_rejected("score data trials.txt --model base.sf -o other.sf", "as a score file")


def write_text(path, text, **options):
    with outputs.write_output(path, outputs.TABLE, **options) as temporary_path:
        temporary_path.write_text(text)


def test_write_output_repeats_in_copied_directory(tmp_path):
    write_text(tmp_path / "first/turns", "old")
    shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copyfile)
    write_text(tmp_path / "second/turns", "new")
    assert (tmp_path / "second/turns").read_text() == "new"


@pytest.mark.parametrize("file_count", [1, 40])
def test_write_output_survives_concurrent_writers(tmp_path, file_count):
    with ThreadPoolExecutor(8) as pool:
        paths = [tmp_path / str(index % file_count) for index in range(120)]
        list(pool.map(write_text, paths, map(str, range(120))))
    outputs.check_outputs((path, outputs.TABLE) for path in set(paths))
    assert set(tmp_path.iterdir()) == {*paths, tmp_path / CHECKSUM_FILE}


def test_write_output_treats_damaged_checksums_as_missing(tmp_path):
    write_text(tmp_path / "turns", "old")
    checksum_path = tmp_path / CHECKSUM_FILE
    checksum_path.write_bytes(b"\xff\0" + checksum_path.read_bytes()[:-1])
    with pytest.raises(sf.OutputError, match="would be lost"):
        write_text(tmp_path / "turns", "new")
    write_text(tmp_path / "turns", "new", force=True)
    write_text(tmp_path / "turns", "newer")


def test_write_output_warns_if_checksums_are_unwritable(tmp_path, caplog):
    (tmp_path / CHECKSUM_FILE).mkdir()
    write_text(tmp_path / "turns", "text")
    assert (tmp_path / "turns").read_text() == "text"
    assert "Cannot record the checksum" in caplog.text


def test_check_outputs_rejects_duplicate_path_and_unused_force(tmp_path):
    with pytest.raises(sf.InvalidArgumentError, match="two outputs"):
        outputs.check_outputs(
            [(tmp_path / "a", outputs.TABLE), (tmp_path / "b/../a", outputs.PAGE)]
        )
    with pytest.raises(sf.InvalidArgumentError, match="none is given"):
        outputs.check_outputs([(None, outputs.TABLE)], force=True)


@pytest.mark.parametrize(("name", "prefix"), [("José", b"\xef\xbb\xbfname"), ("Ann", b"name")])
def test_format_csv_adds_byte_order_mark_only_if_not_ascii(name, prefix):
    content = format_csv(["name"], [[name]]).encode()
    assert content.startswith(prefix)
    assert list(csv.DictReader(content.decode("utf-8-sig").splitlines())) == [{"name": name}]


@pytest.mark.parametrize("format", ["kaldi", "nist", "voxsrc"])
@pytest.mark.parametrize("count", [1, 50])
def test_write_scores_overwrites_same_format(tmp_path, format, count):
    trials = sf.Trials.from_pairs((f"a{number}", "b") for number in range(count))
    for value in 0, -3, 1e-7, 2.5e9, 0.25:
        sf.write_scores(sf.Scores(trials, np.full(count, value, float)), tmp_path / "s", format)
    assert set(sf.read_scores(tmp_path / "s").values) == {0.25}


@pytest.mark.parametrize("name", ["model.sf", "scores.txt", "weights.json", "page.html"])
def test_library_applies_overwrite_policy(inputs, tmp_path, name):
    scores, trials, path = inputs / "scores.txt", inputs / "trials.txt", tmp_path / name
    write = {
        "model.sf": sf.load(inputs / "base.sf").save,
        "scores.txt": lambda path, **options: sf.write_scores(
            sf.read_scores(scores), path, **options
        ),
        "weights.json": sf.ScoreFusion.fit([scores], trials).save,
        "page.html": sf.evaluate(scores, trials).write,
    }[name]
    for protected_file in "people.db", "data/s0/day0/0.wav":
        shutil.copy(inputs / protected_file, path)
        with pytest.raises(sf.SuperfactorError, match="never replaced"):
            write(path, force=True)
        assert path.read_bytes() == (inputs / protected_file).read_bytes()
    path.write_bytes(UNRELATED_CONTENT)
    with pytest.raises(sf.SuperfactorError, match="would be lost"):
        write(path)
    write(path, force=True)
    written = path.read_bytes()
    path.write_bytes(b"")
    write(path)
    assert path.read_bytes() == written != UNRELATED_CONTENT


def test_write_scores_never_overwrites_source_files(run_command):
    shutil.copy("scores.txt", "second.txt")
    Path("map.txt").write_text(
        "".join(f"s{index}/day0/0.wav s{index}/day0/1.wav\n" for index in range(4))
    )
    files, before = ["scores.txt", "second.txt"], snapshot_files()
    fusion = sf.ScoreFusion.fit(files, "trials.txt")
    fused = fusion.apply(files, "trials.txt")
    for name in *files, "trials.txt":
        with pytest.raises(sf.SuperfactorError, match="is an input"):
            fusion.save(name, force=True)
    scored = sf.load("base.sf").score("data.tsv", sf.read_trials("trials.txt"), enroll="map.txt")
    for scores, names in (fused, files), (scored, ["data.tsv", "map.txt", "base.sf"]):
        for name in *names, "trials.txt":
            with pytest.raises(sf.SuperfactorError, match="is an input"):
                sf.write_scores(scores, name, force=True)
    assert snapshot_files() == before


@pytest.mark.parametrize("name", ["neural.zip", "encoders/0123.onnx"])
def test_command_never_overwrites_installed_network(assert_rejected, monkeypatch, tmp_path, name):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    Path("superfactor/encoders").mkdir(parents=True)
    Path("superfactor", name).write_bytes(UNRELATED_CONTENT)
    assert_rejected(
        f"score data trials.txt --model base.sf -o superfactor/{name} --force", "is an input"
    )


def test_adapted_model_never_overwrites_base_model(run_command):
    adapted, before = sf.adapt("data", "base.sf"), snapshot_files()
    with pytest.raises(sf.SuperfactorError, match="is an input"):
        adapted.save("base.sf", force=True)
    assert snapshot_files() == before


def test_run_overwrites_only_unmodified_run_outputs(run_command, assert_rejected):
    command_line = f"run data {SMALL_RECIPE} -o results"
    run_command(command_line)
    output_names = sorted(path.name for path in Path("results").iterdir())
    assert {"model.sf", "scores.txt", "trials.txt", "report.html"} <= set(output_names)
    run_command(f"{command_line} --seed 1")
    for name in output_names[1:]:
        path = Path("results", name)
        original = path.read_bytes()
        path.write_bytes(original + b"\n")
        assert_rejected(command_line, f"{name} would be lost")
        path.write_bytes(original)
    for name in output_names[1:]:
        Path("results", name).write_bytes(UNRELATED_CONTENT)
    run_command(f"{command_line} --force")
    assert UNRELATED_CONTENT not in map(Path.read_bytes, Path("results").iterdir())
    assert_rejected(f"run results/tested.tsv {SMALL_RECIPE} -o results", "is an input")


@pytest.mark.parametrize("command_line", [f"run data {SMALL_RECIPE} -o mine", "demo -o mine"])
def test_run_preserves_unrelated_score_file(assert_rejected, command_line):
    Path("mine").mkdir()
    shutil.copy("scores.txt", "mine")
    assert_rejected(command_line, "scores.txt would be lost")


def test_output_follows_symlink(run_command):
    Path("kept").mkdir()
    Path("out.txt").symlink_to("kept/scores.txt")
    run_command(WRITERS["score"])
    assert Path("out.txt").is_symlink()
    assert Path("kept/scores.txt").read_text() == Path("scores.txt").read_text()


@pytest.mark.parametrize("writer", ["study", "compare"])
def test_report_names_model_and_warns_of_training_speakers(run_command, writer):
    run_command(WRITERS[writer])
    assert "training data" not in Path("out.html").read_text("utf-8")
    run_command("train data --recipe superfactors --set ubm.gaussians=2 -o base.sf")
    run_command(WRITERS[writer])
    page = Path("out.html").read_text("utf-8")
    assert "base.sf" in page
    assert "were in the training data" in page


def test_run_report_names_model_and_warns_of_training_duplicates(run_command):
    for speaker in range(1, 12):
        shutil.copy("data/s0/day0/0.wav", f"data/s{speaker}/day0/0.wav")
    run_command(f"run data {SMALL_RECIPE} -o results")
    page = Path("results/report.html").read_text("utf-8")
    assert f"model.sf (id {sf.load('results/model.sf').id[:12]})" in page
    assert "were in the training data" in page


def test_train_prints_iterations_only_if_verbose(run_command):
    quiet, verbose = (
        run_command(f"{WRITERS['train']} {option}").err for option in ("", "--verbose")
    )
    assert not re.search("objective|iteration", quiet)
    assert len(quiet.splitlines()) < 10
    assert "objective" in verbose


@pytest.mark.parametrize(
    "data", ["data --embeddings kaldi/xvector.scp", "kaldi/feats.scp", "kaldi/wav.scp"]
)
def test_command_protects_archive_referenced_by_script_file(assert_rejected, monkeypatch, data):
    monkeypatch.delenv("SUPERFACTOR_MODEL", raising=False)
    Path("kaldi").mkdir()
    write_vectors(["s0/day0/0.wav"], np.ones((1, 4)), "kaldi/all.ark")
    for name in "xvector", "feats", "wav":
        Path(f"kaldi/{name}.scp").write_text("s0/day0/0.wav kaldi/all.ark:14\n")
    assert_rejected(f"extract {data} -o kaldi/all.ark", "is an input")
