import struct
import zlib


def read_nvs(image):
    """The namespace and strings of an image, by the layout in ESP-IDF's description of NVS."""

    def crc(content):
        return zlib.crc32(content, 0xFFFFFFFF)

    assert image[8] == 0xFE, "version 2"
    assert struct.unpack_from("<I", image, 28)[0] == crc(image[4:28])
    assert image[-4096:] == b"\xff" * 4096, "NVS needs one free page"
    values, at = {}, 64
    while image[at] != 0xFF:
        namespace, kind, span, _, check, key, size, _, text_check = struct.unpack_from(
            "<4BI16sHHI", image, at
        )
        assert check == crc(image[at : at + 4] + image[at + 8 : at + 32])
        key = key.rstrip(b"\0").decode()
        if namespace == 0:
            assert key == "edgefed"
        else:
            text = image[at + 32 : at + 32 + size]
            assert (namespace, kind, text[-1], text_check) == (1, 0x21, 0, crc(text))
            values[key] = text[:-1].decode()
        at += 32 * span
    return values
