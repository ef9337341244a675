"""Published models, cached outside the checkout. A test that needs one skips when it cannot be downloaded."""

import runpy

import pytest

from tests.processes import ROOT

_downloads = runpy.run_path(str(ROOT / "examples" / "downloads.py"))


def _fetched(function, *arguments):
    try:
        return _downloads[function](*arguments)
    except OSError as error:
        pytest.skip(str(error))


def silero_vad(version, file):
    return _fetched("from_wheel", "silero-vad", version, f"silero_vad/data/{file}")


def speech():
    """Seven seconds of a LibriVox reading."""
    member = "usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0870.wav"
    return _fetched("from_debian", "pocketsphinx-testdata", member)


def from_hugging_face(repository, file):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.try_to_load_from_cache(repository, file) or hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")
