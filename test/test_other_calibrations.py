"""Calibration files of tools other than ROS's drivers."""

import pytest

from arepo_core.errors import InputError
from arepo_core.perception.camera import Calibration

K = (510, 0, 321, 0, 505, 239, 0, 0, 1)
OST = """\
# oST version 5.0 parameters

[image]

width
640

height
480

[narrow_stereo/right]

camera matrix
510.0 0.0 321.0
0.0 505.0 239.0
0.0 0.0 1.0

distortion
-0.1 0.02 0.0 1e-3 0.0

rectification
1 0 0
0 1 0
0 0 1

projection
490 0 318 -49
0 490 241 0
0 0 1 0
"""
KALIBR = """\
cam0:
  camera_model: pinhole
  intrinsics: [510, 505, 321, 239]
  distortion_model: radtan
  distortion_coeffs: [-0.1, 0.02, 0, 0.001]
  resolution: [640, 480]
"""
OPEN3D = (
    '{\n\t"height" : 480,\n\t"intrinsic_matrix" : \n\t[510, 0, 0, 0, 505, 0, 321, 239, 1],\n'
    '\t"width" : 640\n}'
)


def load(tmp_path, text):
    (tmp_path / "camera").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Calibration.load(tmp_path / "camera", rectified=False)


@pytest.mark.parametrize(
    ("text", "distortion", "first_row", "fisheye"),
    [
        (OST, (-0.1, 0.02, 0, 0.001, 0), [490, 0, 318, -49], False),
        (OST.replace("\n", " \r\n"), (-0.1, 0.02, 0, 0.001, 0), [490, 0, 318, -49], False),
        (KALIBR, (-0.1, 0.02, 0, 0.001), [510, 0, 321, 0], False),
        (KALIBR.replace("radtan", "equidistant"), (-0.1, 0.02, 0, 0.001), [510, 0, 321, 0], True),
        (OPEN3D, (0, 0, 0, 0), [510, 0, 321, 0], False),
    ],
    ids=["ost", "ost from Windows", "Kalibr", "Kalibr fisheye", "Open3D"],
)
def test_a_file_of_one_camera_is_read(tmp_path, text, distortion, first_row, fisheye):
    camera = load(tmp_path, text)
    assert (camera.width, camera.height, list(camera.projection[0])) == (640, 480, first_row)
    assert (camera.lens.k, camera.lens.d, camera.lens.fisheye) == (K, distortion, fisheye)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (OST + OST, "ost.txt of two cameras"),
        (KALIBR + KALIBR.replace("cam0", "cam1"), "Kalibr chain"),
        (KALIBR.replace("[510", "[0.9, 510"), "Kalibr.*pinhole"),
        (OPEN3D.replace("510, ", ""), "Open3D"),
        ("[LEFT_CAM_2K]\nfx=1400\n\n[STEREO]\nBaseline=120\n", "ZED"),
        ('{"rectified.0.ppx": "320", "rectified.0.width": "640"}', "RealSense"),
        ('{"cameraData": [[1, {"width": 1280}]]}', "OAK"),
        ("<opencv_storage>\n<fx>500</fx>\n</opencv_storage>\n", "expected keys"),
        ("fx: 500\nfy: 500\n", "expected keys"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_any_other_file_is_named_with_what_is_wanted(tmp_path, text, name):
    with pytest.raises(InputError, match=f"{name}.*ROS camera_info YAML"):
        load(tmp_path, text)
