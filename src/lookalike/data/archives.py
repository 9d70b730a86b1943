"""Zip and tar archives as trees of files. No entry's name is ever used as a path on disk."""

import lzma
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path

from lookalike.data.files import MISSING, Exclusions, Packed, Spool, Tree, printable
from lookalike.errors import LookalikeError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
FREE_EXPANSION = 2**30  # any archive may expand to this many bytes,
MAX_EXPANSION = 100  # plus this many times its own size

DAMAGE = (
    OSError,
    EOFError,
    OverflowError,
    RuntimeError,  # what zipfile raises for encryption and for unknown methods
    ValueError,
    lzma.LZMAError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
_UTF8_NAME = 0x800
_ENCRYPTED = 0x1
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def check_expansion(name: object, expanded: int, packed: int) -> None:
    if expanded > FREE_EXPANSION + MAX_EXPANSION * packed:
        raise LookalikeError(
            f"{name} expands to over {expanded / 2**30:,.1f} GiB, past the limit of 1 GiB plus "
            f"{MAX_EXPANSION} times its size: if you trust it, unpack it and give the result."
        )


def open_archive(path: Path, exclusions: Exclusions) -> Tree:
    try:
        members = _zip_members(path) if path.suffix.lower() == ".zip" else _tar_members(path)
    except LookalikeError:
        raise
    except DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":") or type(error).__name__
        raise LookalikeError(
            f"{path} is not a sound archive ({cause}): download or pack it again."
        ) from error
    return {name: members[name] for name in sorted(members) if name and not exclusions.hide(name)}


def data_offset(spool: Spool, entry: zipfile.ZipInfo) -> int:
    """Where a zip entry's data starts, after its local header."""
    header = spool.read(entry.header_offset, 30)
    signature, name_length, extra_length = struct.unpack("<4s22xHH", header)
    if signature != b"PK\3\4":
        raise zipfile.BadZipFile("an entry's header is wrong")
    return entry.header_offset + 30 + name_length + extra_length


def _relative(name: str) -> str:
    return printable(posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/"))


def _zip_members(path: Path) -> Tree:
    spool = Spool(path.open("rb"))
    archive = zipfile.ZipFile(path)
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
    check_expansion(path, sum(entry.file_size for entry in entries), path.stat().st_size)
    members: Tree = {}
    for entry in entries:
        if entry.flag_bits & _ENCRYPTED:
            raise LookalikeError(f"{path} has a password: unpack it and give the folder.")
        name = entry.orig_filename.partition("\0")[0]  # on Windows, `filename` has lost bytes
        is_told = entry.flag_bits & _UTF8_NAME or entry.filename != name.replace(os.sep, "/")
        name = entry.filename if is_told else name
        if entry.compress_type not in _METHODS:
            raise LookalikeError(
                f"{path} is packed in a way that Python can't read, such as Windows' Deflate64: "
                "unpack it first, and give the folder."
            )
        if not (name.isascii() or is_told):
            try:  # macOS and Linux write UTF-8 without saying so
                name = name.encode("cp437").decode()
            except UnicodeError as error:
                raise LookalikeError(
                    f"The names in {path} are in a Windows code page, and it doesn't say which: "
                    "unpack it first, and give the folder."
                ) from error
        members[_relative(name)] = Packed(partial(_unzip, archive, spool, entry), entry.file_size)
    return members


def _unzip(archive: zipfile.ZipFile, spool: Spool, entry: zipfile.ZipInfo) -> bytes:
    try:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with archive.open(entry) as stream:
                return stream.read(entry.file_size)
        # ZipFile would take a lock and several times as long for a small image.
        data = spool.read(data_offset(spool, entry), entry.compress_size)
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, entry.file_size + 1)
        if zlib.crc32(data) != entry.CRC or len(data) != entry.file_size:
            raise zipfile.BadZipFile("wrong checksum")
    except DAMAGE as error:
        raise LookalikeError(
            f"The archive's copy of {entry.filename} is damaged ({error}): pack it again."
        ) from error
    return data


def _tar_members(path: Path) -> Tree:
    members: Tree = {}
    links = {}
    packed_size = path.stat().st_size
    original = Spool(path.open("rb"))
    with tarfile.open(fileobj=original.file) as archive:
        stream = archive.fileobj
        # A compressed tar can only be read from its start, so its files go to a scratch file.
        unpacked = None if stream is original.file else Spool()
        for entry in archive:
            check_expansion(path, entry.offset_data + entry.size, packed_size)
            name = _relative(entry.name)
            if entry.issym() or entry.islnk():
                folder = posixpath.dirname(name) if entry.issym() else ""
                links[name] = _relative(posixpath.join(folder, entry.linkname))
            elif entry.size < 0:
                raise tarfile.ReadError("an entry has a negative size")
            elif entry.isreg() and not entry.issparse():
                members[name] = (
                    unpacked.add(archive.extractfile(entry))  # type: ignore[arg-type]
                    if unpacked
                    else original.member(entry.offset_data, entry.size)
                )
        # tarfile takes a damaged header for the end, and stops short of the gzip checksum.
        rest = stream.read(2**24)
        if stream.tell() < archive.offset + tarfile.BLOCKSIZE or rest.strip(b"\0"):
            raise tarfile.ReadError("it is truncated or has a damaged header")
    for name, target in links.items():
        members[name] = members.get(target, MISSING)
    return members
