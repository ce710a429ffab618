"""A gallery or archive file together with its model, in the current format."""

from collections.abc import Iterator
from contextlib import contextmanager

from superfactor.errors import (
    CorruptDataError,
    InvalidInputError,
    ModelMismatchError,
    NotFoundError,
)
from superfactor.io.paths import PathLike
from superfactor.storage import migrations
from superfactor.storage.database import MEMORY_PATH, Database, Transaction
from superfactor.storage.schema import APPLICATION_ID, VERSION, create_tables, has_recordings
from superfactor.storage.speakers import find_speaker_id
from superfactor.storage.voiceprints import VoiceprintCache
from superfactor.system import System, load, schema
from superfactor.system.loading import find_loaded_model


class Store:
    """The file at `path`. Its model must be `system`, unless that is None.

    A write migrates an earlier format in place. A read migrates a copy in memory, so the file can
    be read-only, and the release that made it can still open it.
    """

    def __init__(self, path: PathLike, system: System | None) -> None:
        self.database, self._system = Database(path), system
        self.path = self.database.path
        self.speaker_voiceprints = VoiceprintCache("speaker_voiceprints")
        self.appearance_voiceprints = VoiceprintCache("appearance_voiceprints")
        self._migrated_copy: tuple[object, Database] | None = None

    @property
    def system(self) -> System:
        """The model of the file or, if that is new, the default."""
        if self._system is None and self.database.exists():
            with self.database.begin_transaction() as tables:
                if version := self._read_version(tables):
                    return self._check_model(tables, version)
        return self._system or load()

    def is_created(self) -> bool:
        """Return whether the file exists and has tables."""
        if not self.database.exists():
            return False
        with self.database.begin_transaction() as tables:
            return bool(self._read_version(tables))

    def read_model_name(self, tables: Transaction) -> str:
        return self._read_model_identity(tables, VERSION)[0]

    @contextmanager
    def begin_read(self, *, load_model: bool = False) -> Iterator[Transaction]:
        """Yield a read transaction. Use `system` inside it only with `load_model`."""
        self._require_file(self.database.exists())
        with self.database.begin_transaction() as tables:
            self._require_file(version := self._read_version(tables))
            if self._system or load_model or version < VERSION:
                self._check_model(tables, version)
            if version == VERSION:
                yield tables
                return
            token = tables.execute_query("SELECT * FROM changes")
            if not (cached := self._migrated_copy) or cached[0] != token:
                cached = token, Database(MEMORY_PATH)
                with cached[1].begin_transaction(write=True) as copy:
                    self._migrate_tables(tables, version, copy)
                self._migrated_copy = cached
        with cached[1].begin_transaction() as copy:
            yield copy

    @contextmanager
    def begin_write(self, *, create: bool = False) -> Iterator[Transaction]:
        """Yield a write transaction. With `create`, make the file if there is none."""
        system = self.system
        if create:
            self.database.create_file()
        self._require_file(self.database.exists())
        with self.database.begin_transaction(write=True) as tables:
            if version := self._read_version(tables):
                self._check_model(tables, version)
            else:
                self._require_file(create)
                self._system = system
                self._create_tables(tables, system.name, schema.encode_model(system))
            if 0 < version < VERSION:
                self._migrate_tables(tables, version, tables)
            yield tables
            tables.execute_query("UPDATE changes SET token = random()")

    @contextmanager
    def begin_erasure(self) -> Iterator[Transaction]:
        """Yield a write transaction, after which no trace of the deleted rows is left."""
        with self.begin_write() as tables:
            yield tables
            tables.execute_query("DELETE FROM corrections")
            # FTS5 only marks the terms of a deleted row.
            tables.execute_query("INSERT INTO text_index (text_index) VALUES ('rebuild')")
        self._migrated_copy = None
        self.database.vacuum_database()

    def replace_model(self, system: System) -> bool:
        """Make `system` the file's model if it holds no voice, and return whether it did."""
        with self.begin_write(create=True) as tables:
            if tables.select_value(
                "SELECT 1 FROM speakers UNION ALL SELECT 1 FROM recordings LIMIT 1"
            ):
                return False
            query = "UPDATE model SET name = ?, id = ?, content = ?"
            tables.execute_query(query, system.name, system.id, schema.encode_model(system))
        self._system = system
        return True

    def resolve_speaker(self, tables: Transaction, speaker: int | str) -> int:
        """Return the id of the speaker with this id or name, or raise `NotFoundError`."""
        if (speaker_id := find_speaker_id(tables, speaker)) is None:
            description = f"nobody called {speaker!r}" if isinstance(speaker, str) else "no such id"
            command = "speakers" if has_recordings(tables) else "gallery list"
            raise NotFoundError(
                f"{self.path} has {description}. `superfactor {command}` names all."
            )
        return speaker_id

    def _require_file(self, exists: object) -> None:
        if not exists:
            raise NotFoundError(
                f"There is no gallery at {self.path}. Enrol someone or index recordings to make it."
            )

    def _read_version(self, tables: Transaction) -> int:
        """Return the file's format, or 0 if it is empty, as after a kill during its creation."""
        if tables.select_value("PRAGMA application_id") != APPLICATION_ID:
            if tables.select_value("SELECT 1 FROM sqlite_master"):
                raise InvalidInputError(
                    f"{self.path} is another application's database. Give a gallery or a new file."
                )
            return 0
        if (version := int(tables.select_value("PRAGMA user_version"))) > VERSION:
            raise CorruptDataError(
                f"{self.path} is a gallery of format {version}, but this Superfactor reads up to "
                f"format {VERSION}. Upgrade Superfactor."
            )
        return version

    def _read_model_identity(self, tables: Transaction, version: int) -> tuple[str, str | None]:
        """Return the name and the id of the stored model. Format 1 has neither."""
        if version == VERSION:
            name, model_id = (tables.read_value("model", column, 1) for column in ("name", "id"))
        else:
            name = tables.read_value("about", "model_name", 1)
            model_id = tables.read_value("model", "checksum", 1) if version > 1 else None
        return str(name or f"of {self.path.name}"), model_id

    def _check_model(self, tables: Transaction, version: int) -> System:
        """Return the store's model, after checking that it is the file's."""
        name, model_id = self._read_model_identity(tables, version)
        if self._system and self._system.id == model_id:
            return self._system
        # A named model is taken from this release, whose calibration may be better.
        stored = find_loaded_model(model_id, name) if model_id else None
        if stored is None or stored.name != name:
            content = tables.read_value("model", "content", 1) or b""
            model = schema.decode_model(content, f"The model in {self.path}")
            stored = System.from_model(model, name)
        self._system = self._system or stored
        if stored.id != self._system.id:
            raise ModelMismatchError(
                f"{self.path} was made with another model, {stored.name}, and keeps it. Leave out "
                "`model=`, or enrol everyone into a new gallery."
            )
        return self._system

    def _create_tables(self, tables: Transaction, model_name: str, content: bytes) -> None:
        create_tables(tables)
        tables.insert_row("model", name=model_name, id=self.system.id, content=content)

    def _migrate_tables(self, source: Transaction, version: int, target: Transaction) -> None:
        name, system = self._read_model_identity(source, version)[0], self.system
        content = source.read_value("model", "content", 1) or schema.encode_model(system)
        speakers = migrations.read_legacy_speakers(source, version, system)
        migrations.drop_legacy_tables(target)
        self._create_tables(target, name, content)
        migrations.insert_legacy_speakers(target, system, speakers)
