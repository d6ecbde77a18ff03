import pillow_heif
import pytest
from PIL import Image


@pytest.fixture(scope="session", autouse=True)
def heic_encoder():
    """dermtail's own build of libheif only decodes. It stays the one that does."""
    decoder = Image.OPEN["HEIF"]
    pillow_heif.register_heif_opener()
    Image.OPEN["HEIF"] = decoder
