import struct

import numpy as np
import pillow_heif
import pydicom
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from dermtail import DermtailError
from dermtail.data.images.decoding import load_image
from dermtail.data.images.files import find_images

# sRGB's (200, 120, 90) in other spaces, from their published matrices and curves.
SKIN, IN_P3, IN_ADOBE_RGB, IN_BT2020 = (200, 120, 90), (189, 124, 96), (180, 119, 92), (174, 127, 96)


def profile(space, tags):
    """An ICC profile of version 2, with these tags."""
    tags = {b"wtpt": xyz(0.9642, 1, 0.8249), **tags}
    start, table, data = 132 + 12 * len(tags), b"", b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(data), len(content))
        data += content
    header = struct.pack(">I4xI4s4s4s12x4s", start + len(data), 0x02100000, b"mntr", space, b"XYZ ", b"acsp")
    return (
        (header.ljust(68, b"\0") + xyz(0.9642, 1, 0.8249)[8:]).ljust(128, b"\0")
        + struct.pack(">I", len(tags))
        + table
        + data
    )


def xyz(*values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(65536 * each) for each in values))


def curve(light):
    return b"curv\0\0\0\0" + struct.pack(">I256H", 256, *np.rint(65535 * light).astype(int))


LEVELS = np.arange(256) / 255
SRGB_CURVE = curve(np.where(LEVELS <= 0.04045, LEVELS / 12.92, ((LEVELS + 0.055) / 1.055) ** 2.4))
P3_TAGS = {
    b"rXYZ": xyz(0.5151, 0.2412, -0.001),
    b"gXYZ": xyz(0.292, 0.6922, 0.0419),
    b"bXYZ": xyz(0.1571, 0.0666, 0.7841),
}
P3_TAGS |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), SRGB_CURVE)
P3 = profile(b"RGB ", P3_TAGS)


def colour_of(file):
    return load_image(file).getpixel((8, 8))


def filled(colour, mode="RGB"):
    return Image.new(mode, (64, 64), colour)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.heic", "a.avif"])
def test_a_display_p3_photograph_becomes_its_srgb_twin(tmp_path, name):
    filled(IN_P3).save(tmp_path / name, icc_profile=P3, **({} if name == "a.tif" else {"quality": 100}))
    assert colour_of(tmp_path / name) == pytest.approx(SKIN, abs=2.5)
    opened = Image.open(tmp_path / name)
    assert colour_of(opened) == colour_of(load_image(opened)) == colour_of(tmp_path / name)


def test_profiles_of_palettes_transparency_and_gray(tmp_path, caplog):
    filled(IN_P3).quantize().save(tmp_path / "palette.png", icc_profile=P3)
    filled((*IN_P3, 128), "RGBA").save(tmp_path / "half.png", icc_profile=P3)
    filled(128, "L").save(tmp_path / "linear.png", icc_profile=(linear := profile(b"GRAY", {b"kTRC": curve(LEVELS)})))
    filled(SKIN).save(tmp_path / "stale.png", icc_profile=linear)
    assert colour_of(tmp_path / "palette.png") == pytest.approx(SKIN, abs=1.5)
    assert colour_of(tmp_path / "half.png") == pytest.approx([(each + 255) / 2 for each in SKIN], abs=1.5)
    assert colour_of(tmp_path / "linear.png") == pytest.approx([188] * 3, abs=1.5)
    assert colour_of(tmp_path / "stale.png") == SKIN
    assert "it is ignored" in caplog.text


def test_srgbs_own_profile_changes_nothing(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(
        tmp_path / "a.png", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    )
    assert np.array_equal(load_image(tmp_path / "a.png"), pixels)


def with_codes(file, colour, primaries, transfer):
    if file.suffix == ".heic":
        pillow_heif.from_pillow(filled(colour)).save(
            file, quality=100, color_primaries=primaries, transfer_characteristics=transfer
        )
    elif file.suffix == ".png":
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        filled(colour).save(file, pnginfo=chunks)
    else:
        filled(colour).save(file, quality=100)
        before, mark, after = file.read_bytes().partition(b"colrnclx")
        file.write_bytes(before + mark + struct.pack(">HH", primaries, transfer) + after[4:])
    return file


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.png"])
def test_a_colour_space_given_by_its_codes(tmp_path, name):
    for colour, primaries in ((IN_P3, 12), (IN_BT2020, 9), (SKIN, 1)):
        assert colour_of(with_codes(tmp_path / name, colour, primaries, 13)) == pytest.approx(SKIN, abs=3)
    for transfer in (16, 18):
        with pytest.raises(DermtailError, match=f"{name} .an HDR image"):
            load_image(with_codes(tmp_path / name, SKIN, 9, transfer))


def test_a_cameras_adobe_rgb_has_no_profile(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    filled(IN_ADOBE_RGB).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert colour_of(tmp_path / "a.jpg") == pytest.approx(SKIN, abs=2.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [(P3[:150], "profile is damaged"), (profile(b"RGB ", P3_TAGS | {b"cicp": b"cicp\0\0\0\0\x09\x10\0\x01"}), "HDR")],
    ids=["cut", "hdr"],
)
def test_a_profile_that_cannot_be_applied_is_refused_by_name(tmp_path, given, message):
    filled(SKIN).save(tmp_path / "odd.jpg", icc_profile=given)
    with pytest.raises(DermtailError, match=f"odd.jpg.*{message}"):
        load_image(tmp_path / "odd.jpg")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_once(tmp_path, name, orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.arange(72, dtype=np.uint8).reshape(4, 6, 3)).save(tmp_path / name, exif=exif)
    with (tmp_path / name).open("rb") as stream:
        assert np.array_equal(load_image(tmp_path / name), ImageOps.exif_transpose(Image.open(stream)))


def directory(entries):
    """A TIFF header and its one directory, from each tag's number, type, count and four bytes of value or offset."""
    tags = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"II*\0" + struct.pack("<IH", 8, len(entries)) + tags + bytes(4)


def test_a_wrongly_typed_tag_beside_the_orientation_is_no_fault(tmp_path):
    resolution_as_text = (ExifTags.Base.XResolution, 2, 3, int.from_bytes(b"7x", "little"))
    exif = b"Exif\0\0" + directory([(ExifTags.Base.Orientation, 3, 1, 6), resolution_as_text])
    Image.new("RGB", (32, 16)).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    assert load_image(tmp_path / "a.jpg").size == (16, 32)


def test_16_bit_tiffs_that_pillow_misreads_are_refused():
    def one_pixel(photometric, samples):
        start = 14 + 12 * 9
        tags = {256: 1, 257: 1, 258: 16, 259: 1, 262: photometric, 277: samples, 284: 2 if samples > 1 else 1}
        strips = (
            [(273, 3, 1, start + 12), (279, 3, 1, 2)] if samples == 1 else [(273, 3, 3, start), (279, 3, 3, start + 6)]
        )
        header = directory(sorted([*((tag, 3, 1, value) for tag, value in tags.items()), *strips]))
        return header + struct.pack("<9H", start + 12, start + 14, start + 16, 2, 2, 2, *(257 * at for at in SKIN))

    assert load_image(one_pixel(1, 1)).getpixel((0, 0)) == (SKIN[0],) * 3
    for content, cause in ((one_pixel(0, 1), "0 is white"), (one_pixel(2, 3), "a plane for each colour")):
        with pytest.raises(DermtailError, match=cause):
            load_image(content)


def dicom(file, pixels, kind, bits=8, **fields):
    content = pydicom.Dataset()
    content.SOPClassUID = pydicom.uid.DermoscopicPhotographyImageStorage
    content.set_pixel_data(pixels, kind, bits)
    content.update(fields)
    content.save_as(file, enforce_file_format=True)
    return content


def test_dicom(tmp_path):
    file, pixels = tmp_path / "a.dcm", np.array(filled(SKIN))
    content = dicom(file, pixels, "RGB")
    assert np.array_equal(load_image(file.read_bytes()), pixels)
    filled(SKIN).save(tmp_path / "a.jpg", quality=100, subsampling="4:2:2")  # As ISIC 2020 has them.
    content.PixelData = pydicom.encaps.encapsulate([(tmp_path / "a.jpg").read_bytes()])
    content["PixelData"].is_undefined_length = True
    content.file_meta.TransferSyntaxUID, content.PhotometricInterpretation = (
        pydicom.uid.JPEGBaseline8Bit,
        "YBR_FULL_422",
    )
    content.save_as(file, enforce_file_format=True)
    assert colour_of(file) == pytest.approx(SKIN, abs=2)
    for syntax in (pydicom.uid.JPEGLosslessSV1, pydicom.uid.JPEGLSLossless, pydicom.uid.JPEGExtended12Bit):
        content.file_meta.TransferSyntaxUID, content.BitsStored, content.BitsAllocated = syntax, 12, 16
        content.save_as(file, enforce_file_format=True)
        with pytest.raises(DermtailError, match=r"in 'JPEG.*pip install pylibjpeg"):
            load_image(file)
    dicom(file, np.array(filled(IN_P3)), "RGB", ICCProfile=P3)
    assert colour_of(file) == pytest.approx(SKIN, abs=1.5)
    dicom(file, np.full((16, 16), 819, np.uint16), "MONOCHROME1", 12)
    assert colour_of(file) == (204, 204, 204)
    dicom(file, np.stack([pixels, pixels]), "RGB")
    with pytest.raises(DermtailError, match="2 frames"):
        load_image(file)


@pytest.mark.parametrize(("length", "cause"), [(0, "is empty"), (9, "cut short"), (640, "cut short")])
def test_each_fault_of_a_file_has_its_own_cause(tmp_path, length, cause):
    filled(SKIN).save(tmp_path / "a.jpg")
    with pytest.raises(DermtailError, match=cause):
        load_image((tmp_path / "a.jpg").read_bytes()[:length])


def test_other_pictures_are_named(tmp_path, write, notes):
    write(b"raw", "a.CR2")
    with pytest.raises(DermtailError, match=r"not read: 1 \.cr2, such as a\.CR2"):
        find_images(tmp_path)
    filled(SKIN).save(tmp_path / "b.avif")
    dicom(tmp_path / "IM0001", np.array(filled(SKIN)), "RGB")
    assert find_images(tmp_path) == [tmp_path / "b.avif"]
    assert "1 DICOM without .dcm" in notes.warnings[0]
    assert not notes.remarks
