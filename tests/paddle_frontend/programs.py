"""Published programs. Those that come without weights get seeded ones."""

import shutil

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

import trtcore
from tests.paddle_frontend.records import SHARED, as_list, errors_of, write_seeded_weights
from trtcore import Dim, Input

BATCH, WIDTH = Dim("batch", 1, 1, 4), Dim("width", 32, 320, 1024)
SIDES = Dim("height", 32, 256, 1024), Dim("width", 32, 256, 1024)
DETECTION = (BATCH, 3, *SIDES), [(1, 3, 32, 32), (2, 3, 96, 160)]
RECOGNITION = (BATCH, 3, 48, WIDTH), [(1, 3, 48, 32), (2, 3, 48, 100)]
# The input's ranges, the shapes to try, and the gain of seeded weights.
PROGRAMS = {
    "PP-LCNet_x1_0_doc_ori": ((BATCH, 3, 224, 224), [(1, 3, 224, 224), (2, 3, 224, 224)], 1.6),
    "PP-OCRv5_mobile_det": (*DETECTION, 1.3),
    "PP-OCRv5_mobile_rec": (*RECOGNITION, 1.6),
    "PP-OCRv5_server_det": (*DETECTION, 1.0),
    "legacy_ch_PP-OCRv3_det": (*DETECTION, None),
    "legacy_ch_ppocr_mobile_v2.0_cls": ((BATCH, 3, 32, 100), [(1, 3, 32, 100), (3, 3, 32, 100)], None),
    "legacy_en_PP-OCRv3_rec": (*RECOGNITION, 1.6),
    "legacy_en_SLANet": ((BATCH, 3, *SIDES), [(1, 3, 64, 64), (2, 3, 72, 104)], 1.5),
}
TEXT_DETECTOR = "legacy_ch_PP-OCRv3_det"
LINES = ["The ferry leaves at six", "Platform 9, second carriage", "Total due: 148.50", "Keep this receipt"]


def laid_out(name, folder):
    """A copy of the program in `folder`, with weights."""
    for file in (SHARED / name).iterdir():
        shutil.copyfile(file, folder / file.name)
    if (gain := PROGRAMS[name][2]) is not None:
        write_seeded_weights(next(each for each in folder.iterdir() if each.suffix in (".json", ".pdmodel")), gain)
    return folder


def images(name):
    """The detector with real weights sees nothing in noise, so it gets text."""
    generator = np.random.default_rng(0)
    if name == TEXT_DETECTOR:
        return [
            page()[..., 32:64, 32:64],
            np.concatenate([page()[..., :96, :160], page()[..., 96:192, 64:224]]),
            page(),
        ]
    return [generator.standard_normal(shape).astype(np.float32) for shape in PROGRAMS[name][1]]


def page():
    picture = Image.new("L", (480, 288), 255)
    for index, line in enumerate(LINES):
        ImageDraw.Draw(picture).text((24 + 12 * index, 32 + 60 * index), line, fill=0, font_size=26)
    return np.tile((np.asarray(picture, np.float32) / 255 - 0.45) / 0.226, (1, 3, 1, 1))


def text_regions(probabilities):
    return ndimage.find_objects(ndimage.label(probabilities[0, 0] > 0.3)[0])


def compiled(name, folder, **settings):
    return trtcore.compile(folder, [Input(PROGRAMS[name][0])], **settings)


def largest_error(run, calls):
    return float(np.max([error for arrays, expected in calls for error in errors_of(as_list(run(*arrays)), expected)]))
