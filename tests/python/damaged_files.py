"""What the tests of every format of embank.io do with damaged files."""

import numpy as np
import pytest

import embank
from embank import io


def refusal(client, path, table="new", error=embank.Error, **options):
    """The message of an import that fails. It names the file, and no table has changed."""
    before = {own.name: (own.retrieve(), own.describe()) for own in client.tables()}
    with pytest.raises(error) as raised:
        io.import_table(client, path, table, **options)
    assert str(path).partition("?")[0] in str(raised.value)
    after = {own.name: (own.retrieve(), own.describe()) for own in client.tables()}
    np.testing.assert_equal(after, before)
    return str(raised.value)


def check_damage_is_refused(client, path, file=None, *, values=None, **options):
    """Cuts `file` short in several places, and if its `values` are given, changes a bit of them."""
    file = file or path
    whole = file.read_bytes()
    table = io.import_table(client, path, "kept", **options)
    table.update([1], np.ones((1, table.dim)), step=5000)
    versions = [whole[: int(len(whole) * share)] for share in (0, 0.1, 0.5, 0.9)]
    if values is not None:
        place = whole.index(values[-1].tobytes())
        versions.append(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    for version in versions:
        file.write_bytes(version)
        refusal(client, path, **options)
        refusal(client, path, "kept", replace=True, **options)
    file.write_bytes(whole)
    table.drop()
