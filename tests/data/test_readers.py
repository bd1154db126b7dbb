"""What every reader must do, and then what is particular to each."""

import json
import re
import shutil

import cv2
import label_files as files
import numpy as np
import pytest
from box_samples import random_boxes
from label_files import BOXES, HEIGHT, NAMES, WIDTH, assert_boxes, picture, problems_of, save
from PIL import Image as Pillow
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy.io import savemat

from ablate.data.coco_export import write_coco
from ablate.data.dataset import ALL_CLASSES, Category
from ablate.data.load import load_dataset
from ablate.data.pixels import read_image
from ablate.data.sources import Source
from ablate.errors import InputError

every_format = pytest.mark.parametrize("write", files.WRITERS)


@every_format
def test_reads_boxes_and_empty_images(tmp_path, write):
    write(tmp_path)
    dataset = load_dataset(tmp_path)
    assert dataset.format == write.__name__.replace("sku110k", "csv")
    assert_boxes(dataset.truth)
    assert all(image.digest and image.size == (WIDTH, HEIGHT) for image in dataset.images)
    assert dataset.labelled.all()
    assert not dataset.problems


@pytest.mark.parametrize("write", [one for one in files.WRITERS if one not in (files.yolo, files.voc)])
def test_the_label_file_gives_what_its_folder_gives(tmp_path, write):
    assert load_dataset(write(tmp_path)).images == load_dataset(tmp_path).images


@every_format
def test_where_the_folder_lies_changes_nothing(tmp_path, write):
    write(tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "images" / "val" / "train")
    first, second = (load_dataset(tmp_path / name) for name in ("one", "images/val/train"))
    assert [(i.name, i.split, i.group, i.digest) for i in first.images] == [
        (i.name, i.split, i.group, i.digest) for i in second.images
    ]
    assert_boxes(second.truth)


@every_format
def test_files_as_windows_saves_them(tmp_path, write):
    write(tmp_path, NAMES if write is files.mot else ["a b", "café 2", "полка.3"])
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        if path.suffix == ".jpg":
            path.rename(path.with_suffix(".JPG"))
        else:
            text = path.read_text().replace("\n", "\r\n\r\n").replace("Parade/", "Parade\\")
            save(path, "\ufeff" + text)
    dataset = load_dataset(tmp_path)
    assert_boxes(dataset.truth)
    assert not dataset.problems


@pytest.mark.parametrize("write", [files.csv, files.sku110k, files.mot, files.yolo])
def test_tables_as_a_european_spreadsheet_saves_them(tmp_path, write):
    path = write(tmp_path)
    text = path.read_text().replace(",", ";").replace(" ", ";").replace(".", ",").replace(",jpg", ".jpg")
    save(path, f"Boxes of March;;;\n;;;\n{text};;;\n")
    assert_boxes(load_dataset(tmp_path).truth)


@every_format
def test_missing_and_unreadable_images_keep_their_labels(tmp_path, write):
    write(tmp_path)
    next(tmp_path.rglob("000003.jpg")).unlink()
    damaged = next(tmp_path.rglob("000001.jpg"))
    damaged.write_bytes(damaged.read_bytes()[:900])
    dataset = load_dataset(tmp_path)
    assert [bool(image.digest) for image in dataset.images] == [False, True, False]
    assert dataset.truth.counts.tolist() == [2, 0, 3]
    assert [problem.kind for problem in dataset.problems] == ["unreadable_image", "missing_image"]


@every_format
def test_any_format_is_written_as_coco(tmp_path, write):
    write(tmp_path / "own")
    dataset = load_dataset(tmp_path / "own")
    write_coco(dataset, tmp_path / "copy")
    copy = load_dataset(tmp_path / "copy")
    copy = copy.take(np.argsort([image.name for image in copy.images]))
    assert_boxes(copy.truth)
    assert copy.classes == dataset.classes
    assert [(i.name, i.split, i.digest) for i in copy.images] == [(i.name, i.split, i.digest) for i in dataset.images]
    for name in dataset.truth.flat.extras.keys() & {"mask", "keypoints", "track", "area"}:
        assert copy.truth.flat.extras[name].tolist() == dataset.truth.flat.extras[name].tolist()
    assert sum(len(COCO(path).anns) for path in (tmp_path / "copy").rglob("*.json")) == 5
    with pytest.raises(InputError, match="exists already"):
        write_coco(dataset, tmp_path / "own")


def test_sources_with_namesakes_are_written_as_coco(tmp_path):
    files.yolo(tmp_path / "door")
    files.voc(tmp_path / "till")
    dataset = load_dataset([Source(path=tmp_path / name) for name in ("door", "till")])
    write_coco(dataset, tmp_path / "copy")
    copy = load_dataset(tmp_path / "copy")
    assert {image.name: image.digest for image in copy.images} == {image.name: image.digest for image in dataset.images}


def test_coco_masks_equal_those_of_pycocotools(tmp_path):
    path = files.coco(tmp_path)
    content = json.loads(path.read_text())
    pixels = np.asfortranarray(picture(3)[..., 0] > 128, np.uint8)
    compressed = coco_mask.encode(pixels)["counts"].decode()
    shapes = [compressed, [150, 50, WIDTH * HEIGHT - 200], compressed[:-3]]
    for entry, counts in zip(content["annotations"], shapes, strict=False):
        entry.update(segmentation={"size": [HEIGHT, WIDTH], "counts": counts}, iscrowd=int(isinstance(counts, list)))
    for number, entry in enumerate(content["annotations"]):
        entry["id"] = number
    dataset = load_dataset(save(path, content))
    oracle = COCO(path)
    for row in (0, 1, 3):
        mask = coco_mask.decode({"size": [HEIGHT, WIDTH], "counts": dataset.truth.flat.extras["mask"][row]})
        assert (mask == oracle.annToMask(oracle.anns[row])).all()
    assert dataset.truth.flat.extras["ignore"].tolist() == [False, True, False, False, False]
    assert dataset.truth.flat.extras["mask"][2] == b""
    assert [problem.kind for problem in dataset.problems] == ["bad_mask"]


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    save(tmp_path / "b" / "1.jpg", picture(0))
    dataset = load_dataset(save(tmp_path / "all.json", files.coco_content(["a/1", "b/1"], BOXES[:2])))
    assert [bool(image.digest) for image in dataset.images] == [False, True]


def test_splits_whose_images_share_names(tmp_path):
    for seed, split in enumerate(("train", "valid")):
        save(tmp_path / split / "1.jpg", picture(seed))
        save(tmp_path / split / "_annotations.coco.json", files.coco_content(["1"], BOXES[:1]))
    found = [(image.name, image.split, image.path) for image in load_dataset(tmp_path).images]
    assert found == [
        ("train/1.jpg", "train", f"{tmp_path}/train/1.jpg"),
        ("val/1.jpg", "val", f"{tmp_path}/valid/1.jpg"),
    ]


def test_yolo_polygons_and_poses(tmp_path):
    path = files.yolo(tmp_path)
    save(path, "0 0.1 0.2 0.5 0.2 0.5 0.8 0.1 0.8\n0 0.5 0.5 0.2 0.2\n")
    truth = load_dataset(tmp_path).truth[2]
    np.testing.assert_allclose(truth.boxes, [[20, 20, 100, 80], [80, 40, 120, 60]], atol=1e-4)
    assert coco_mask.area({"size": [HEIGHT, WIDTH], "counts": truth.extras["mask"][0]}) == 80 * 60
    save(tmp_path / "data.yaml", "train: images\nkpt_shape: [2, 2]\nnames: [no]\n")
    save(path, "0 0.5 0.5 0.2 0.2 0.5 0.25 0 0\n")
    dataset = load_dataset(tmp_path / "data.yaml")
    assert dataset.truth[2].extras["keypoints"].tolist() == [[[100, 25, 2], [0, 0, 0]]]
    assert dataset.classes == (Category(0, "no"),)


@pytest.mark.parametrize(
    "config",
    ["train: ../images", "path: /home/someone/set\ntrain: images", "train: C:\\set\\images", "train: list.txt", None],
)
def test_yolo_paths_from_another_machine(tmp_path, config):
    files.yolo(tmp_path)
    save(tmp_path / "list.txt", "".join(f"/home/someone/set/images/{name}.jpg\n" for name in NAMES))
    save(tmp_path / "data.yaml", f"{config}\nnames: [person]\n")
    if config is None:
        (tmp_path / "data.yaml").unlink()
        (tmp_path / "list.txt").unlink()
    assert_boxes(load_dataset(tmp_path).truth)


def test_a_yolo_key_given_twice_is_refused(tmp_path):
    files.yolo(tmp_path)
    save(tmp_path / "data.yaml", "train: images\nnames:\n  0: person\n  0: dog\n")
    with pytest.raises(InputError, match=r'data\.yaml:4: the key "0" is given twice'):
        load_dataset(tmp_path)


def test_yolo_asks_when_many_images_have_no_label_file(tmp_path):
    files.yolo(tmp_path)
    save(tmp_path / "images" / "x0.jpg", picture(10))
    assert "assumed to be empty" in problems_of(load_dataset(tmp_path), "unlabelled_images")[0].message
    for seed in (1, 2):
        save(tmp_path / "images" / f"x{seed}.jpg", picture(10 + seed))
    with pytest.raises(InputError, match=r"3 of 6 .*missing_labels"):
        load_dataset(tmp_path)
    assert len(load_dataset([Source(path=tmp_path, missing_labels="empty")])) == 6
    save(tmp_path / "data.yaml", "train: images\nnames: [person]\nmissing_labels: skip\n")
    assert len(load_dataset(tmp_path)) == 3


def test_voc_parts_difficult_objects_and_split_lists(tmp_path):
    path = files.voc(tmp_path)
    part = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    text = path.read_text().replace("</object>", f"{part}</object>").replace("<difficult>0", "<difficult>1", 1)
    save(path, text.replace("000003.jpg", "000001.jpg"))  # the name from before the file was copied
    for name, content in {"trainval": "000001\n000002", "val": "000002", "test": "000003"}.items():
        save(tmp_path / "ImageSets" / "Main" / f"{name}.txt", content)
    dataset = load_dataset(tmp_path)
    assert_boxes(dataset.truth)
    assert dataset.truth[2].extras["ignore"].tolist() == [True, False, False]
    assert [(image.name, image.split) for image in dataset.images] == [
        ("000001.jpg", "train"),
        ("000002.jpg", "val"),
        ("000003.jpg", "test"),
    ]


def test_voc_in_another_order_reads_as_the_usual_form_does(tmp_path):
    path = files.voc(tmp_path)
    save(path, path.read_text().replace("<difficult>0", "<difficult>1", 1).replace(">140<", ">100<"))
    usual = load_dataset(tmp_path)
    save(path, re.sub(r"(<name>.*?</name>)(.*?</bndbox>)", r"\2\1", path.read_text()))
    other = load_dataset(tmp_path)
    np.testing.assert_equal(other.truth.to_arrays(), usual.truth.to_arrays())
    assert other.problems == usual.problems
    assert [(problem.kind, problem.line) for problem in usual.problems] == [("empty_box", 4)]


def test_crowdhuman_ignore_flags_and_three_boxes(tmp_path):
    person = {"tag": "person", "fbox": [-5, 0, 30, 90], "vbox": [0, 0, 25, 50], "hbox": [5, 0, 10, 12]}
    people = [
        person,
        person | {"head_attr": {"ignore": 1}},
        person | {"extra": {"ignore": 1}},
        person | {"tag": "mask"},
    ]
    dataset = load_dataset(save(tmp_path / "a.odgt", json.dumps({"ID": "1,a", "gtboxes": people})))
    assert dataset.truth.flat.extras["ignore"].tolist() == [False, False, True, True]
    assert dataset.truth.flat.labels.tolist() == [0, 0, 0, ALL_CLASSES]
    assert dataset.heads.flat.extras["ignore"].tolist() == [False, True, True, True]
    assert dataset.heads.flat.boxes[0].tolist() == [5, 0, 15, 12]
    assert dataset.with_boxes("visible").truth.flat.boxes[0].tolist() == [0, 0, 25, 50]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,can,10,20,50,80",
        "a.jpg,200,100,can,10,20,50,80",
        "a.jpg,can,10,20,50,80",
        "Image\tLabel\tx\ty\tw\th\na.jpg\tcan\t10\t20\t40\t60",
        "file,cx,cy,w,h,class,image_width,image_height\na.jpg,0.15,0.5,0.2,0.6,can,200,100",
        '"a.jpg", 10, 20, 50, 80, can,',
    ],
)
def test_csv_layouts(tmp_path, text):
    dataset = load_dataset(save(tmp_path / "boxes.csv", text))
    assert_boxes(dataset.truth, [[[10, 20, 50, 80]]])
    assert dataset.classes == (Category(1, "can"),)


@pytest.mark.parametrize("decimals", [0, 1])
@pytest.mark.parametrize(
    "row",
    [
        "{box},{label}",
        "{label},{box}",
        "{box},{score}",
        "{score},{box}",
        "{box},{label},{score}",
        "{box},{score},{label}",
        "{label},{score},{box}",
        "{label},{box},{score}",
        "{box},{label},900,900",
        "900,900,{label},{box}",
    ],
)
def test_a_numbered_class_or_a_score_is_not_taken_for_a_coordinate(tmp_path, row, decimals):
    boxes = (random_boxes(np.random.default_rng(0), 30) + 150).round(decimals)
    rows = (
        row.format(box=",".join(f"{side:g}" for side in box), label=index % 3, score=(index + 1) / 40)
        for index, box in enumerate(boxes)
    )
    dataset = load_dataset(save(tmp_path / "boxes.csv", "".join(f"a.jpg,{text}\n" for text in rows)))
    assert_boxes(dataset.truth, [boxes])
    assert [one.name for one in dataset.classes] == (["0", "1", "2"] if "label" in row else ["object"])


def test_a_line_break_in_a_cell_changes_neither_boxes_nor_line_numbers(tmp_path):
    text = 'image,"my\nnote",x1,y1,x2,y2\na.jpg,"two ""lines"",\r\nhere",10,20,50,80\na.jpg,12" pipe,5,5,5,9\n'
    dataset = load_dataset(save(tmp_path / "boxes.csv", text))
    assert_boxes(dataset.truth, [[[10, 20, 50, 80]]])
    assert [problem.line for problem in problems_of(dataset, "empty_box")] == [5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,x1,y1,x2,y2,note\na.jpg,1,2,30,40,"dark\nb.jpg,1,2,30,40,\n', ":2: a quotation mark"),
        ('image,x1,y1,x2,y2,note\na.jpg,1,2,30,40,"dark\nb.jpg,1,2,30,40,"ok\n', ":2: a quotation mark"),
        ("image,x1,y1,x2,y2\na.jpg,1,5,20,5,30,5,40,5\n", ":2: the row has more cells"),
        ("image,x1,y1,x2,y2,split\na.jpg,1,2,30,40,train\nb.jpg,1,2,30,40,holdout\n", ':3: "holdout" names no split'),
        ("image,x,y,w,h\na.jpg,0.5,0.5,0.2,0.4\n", "centre or its corner"),
        ("a.jpg,3,10,20,50,60\n", "Add a header"),
    ],
)
def test_an_ambiguous_csv_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(save(tmp_path / "boxes.csv", text))


def test_shares_that_cannot_be_centres_are_corners(tmp_path):
    text = "image,x,y,w,h,image_width,image_height\na.jpg,0.05,0.2,0.2,0.6,200,100\n"
    assert_boxes(load_dataset(save(tmp_path / "boxes.csv", text)).truth, [[[10, 20, 50, 80]]])


def test_voc_split_lists_may_give_file_names(tmp_path):
    files.voc(tmp_path, ["Aa", "b.1", "c"])
    for name, text in {"train": "c.xml", "valid": "JPEGImages\\Aa.JPG", "test": "b.1"}.items():
        save(tmp_path / "ImageSets" / "Main" / f"{name}.txt", text)
    assert [image.split for image in load_dataset(tmp_path).images] == ["val", "test", "train"]


def test_wider_subsets_come_from_the_official_lists(tmp_path):
    path = files.wider(tmp_path)
    path.rename(path.with_name("wider_face_val_bbx_gt.txt"))

    def cells(items):
        column = np.empty((len(items), 1), object)
        for index, item in enumerate(items):
            column[index, 0] = item
        return column

    for subset, faces in {"easy": [[1], [], []], "medium": [[1], [], [3]], "hard": [[1, 2], [], [1, 3]]}.items():
        lists = cells([cells([np.array(own, np.int32).reshape(-1, 1) for own in faces])])
        savemat(tmp_path / f"wider_{subset}_val.mat", {"file_list": cells([cells(NAMES)]), "gt_list": lists})
    member = load_dataset(tmp_path).truth.flat.extras["wider_subset"]
    assert member.T.astype(int).tolist() == [[1, 0, 0, 0, 0], [1, 0, 0, 0, 1], [1, 1, 1, 0, 1]]


def test_mot_distractors_are_ignored_and_other_classes_counted(tmp_path):
    rows = [(1, 1), (0, 1), (0, 7), (0, 3)]
    save(files.mot(tmp_path), "".join(f"1,{n},{n + 5},5,9,9,{flag},{kind},1\n" for n, (flag, kind) in enumerate(rows)))
    dataset = load_dataset(tmp_path)
    assert dataset.truth.flat.extras["ignore"].tolist() == [False, True, True]
    assert dataset.images[0].dropped_boxes == 1
    assert problems_of(dataset, "other_classes")[0].line == 4


def test_mot_video_frames_are_images(tmp_path):
    files.mot(tmp_path)
    shutil.rmtree(tmp_path / "img1")
    video = cv2.VideoWriter(str(tmp_path / "video.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (WIDTH, HEIGHT))
    for seed in range(3):
        video.write(picture(seed))
    video.release()
    dataset = load_dataset(tmp_path)
    assert len({image.digest for image in dataset.images}) == 3
    for seed in (2, 0, 1):
        assert np.abs(read_image(dataset.images[seed].path) - picture(seed)[..., ::-1].astype(int)).mean() < 8


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_the_stored_frame_turn_with_the_photo(tmp_path, orientation, suffix):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[20:80, 10:50] = 255
    exif = Pillow.Exif()
    exif[0x0112] = orientation
    Pillow.fromarray(pixels).save(tmp_path / f"a{suffix}", exif=exif)
    rle = {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(np.asfortranarray(pixels // 255))["counts"].decode()}
    dataset = load_dataset(save(tmp_path / "all.json", files.coco_content(["a"], [BOXES[0][:1]], segmentation=rle)))
    shown = read_image(dataset.images[0].path)[..., 0] > 128
    rows, columns = np.nonzero(shown)
    assert dataset.images[0].size == shown.shape[::-1] == (HEIGHT, WIDTH)
    assert_boxes(dataset.truth, [[[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]])
    assert (coco_mask.decode({"size": shown.shape, "counts": dataset.truth.flat.extras["mask"][0]}) == shown).all()


def test_boxes_follow_an_image_that_was_scaled_down(tmp_path):
    save(tmp_path / "a.jpg", picture(0, (100, 50)))
    save(tmp_path / "a.xml", files.voc_text("a", BOXES[0]))
    dataset = load_dataset(tmp_path)
    assert_boxes(dataset.truth, [np.array(BOXES[0]) / 2])
    assert problems_of(dataset, "resized_image")
