"""Named files in a local folder or a bucket, through pyarrow.fs."""

import copy
import re
import uuid
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from raytune_reg.errors import UserError, first_line
from raytune_reg.settings import local_path


class Store:
    def __init__(self, address: str | Path) -> None:
        address = str(address).removeprefix("file://")
        self.is_local = "://" not in address
        self.address = address.rstrip("/") or "/"
        """The address as the user gave it, for messages."""
        if self.is_local:
            self.filesystem, self.root = fs.LocalFileSystem(), local_path(address).resolve().as_posix()
            return
        try:
            self.filesystem, self.root = fs.FileSystem.from_uri(self.address)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{address}: cannot open this address: {first_line(error)}") from None

    def child(self, folder: str) -> "Store":
        inner = copy.copy(self)
        inner.address, inner.root = f"{self.address}/{folder}", self._path(folder)
        return inner

    @property
    def is_file(self) -> bool:
        return self.filesystem.get_file_info(self.root).is_file

    def exists(self, name: str) -> bool:
        return self.filesystem.get_file_info(self._path(name)).type != fs.FileType.NotFound

    def names(self, folder: str = "") -> list[str]:
        selector = fs.FileSelector(self._path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self.filesystem.get_file_info(selector))

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(self._path(name), compression=None) as file:
            return file.read()

    def write(self, name: str, data: bytes) -> None:
        """Write a file atomically, so that no reader sees half of it, even after a full disk."""
        # An upload is atomic already. A local file is written under another name, and then renamed.
        staged = f"{name}.{uuid.uuid4().hex}.partial" if self.is_local else name
        try:
            with self.filesystem.open_output_stream(self._writable(staged), compression=None) as file:
                file.write(data)
            if self.is_local:
                self.filesystem.move(self._path(staged), self._path(name))
        except OSError:
            if self.is_local:
                self.delete(staged)
            raise

    def append(self, name: str, data: bytes) -> None:
        """Append to a file. In a bucket this rewrites the whole file, so keep such files small."""
        if self.is_local:
            with self.filesystem.open_append_stream(self._writable(name), compression=None) as file:
                file.write(data)
        else:
            self.write(name, (self.read(name) if self.exists(name) else b"") + data)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self._path(name))

    def delete_partial_files(self) -> None:
        """Delete what a process that was killed in `write` left in this folder."""
        for name in self.names():
            if re.search(r"\.[0-9a-f]{32}\.partial$", name):
                self.delete(name)

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    def _writable(self, name: str) -> str:
        if self.is_local:
            self.filesystem.create_dir(self._path(name).rpartition("/")[0])
        return self._path(name)
