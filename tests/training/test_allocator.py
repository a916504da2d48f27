"""A run gives back the holes in its heap as it goes."""

import platform

import pytest

from penwright.training import allocator


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is tuned.")
def test_holes_are_given_back_only_after_growth(train, monkeypatch):
    sizes, trimmed = [100, 110, 120, 90, 100, 104, 300, 300], []
    monkeypatch.setattr(allocator, "_resident_pages", lambda: sizes.pop(0))
    monkeypatch.setattr(allocator, "return_freed_memory", lambda: trimmed.append(8 - len(sizes)))
    train(steps=8)
    assert trimmed == [3, 6, 8]
